"""The text of `list`."""

from collections.abc import Iterator, Mapping
from dataclasses import fields

from ppl_compare.data.tasks import TASKS
from ppl_compare.data.uci import TABLES
from ppl_compare.inference import registry
from ppl_compare.studies.catalog import BANDITS, BASELINES, PROBES


def _format_section(title: str, rows: Mapping[str, str]) -> Iterator[str]:
    yield f"\n{title}"
    yield from (f"  {name:<20}{summary}" for name, summary in rows.items())


def _format_methods() -> Iterator[str]:
    yield "\nMethods (* runs by default). Options follow colons: dropout:rate=0.5:steps=2000"
    first_names: dict[type, str] = {}
    for name, entry in registry.METHODS.items():
        yield f"  {name + ' *' * (name in registry.DEFAULT):<22}{entry.summary}"
        defaults = entry.read_defaults()
        if (first := first_names.setdefault(type(defaults), name)) != name:
            yield f"      the options of {first}"
            continue
        for item in fields(defaults):
            value = getattr(defaults, item.name)
            yield f"      {item.name + ('' if value is None else f'={value}'):<24}{item.metadata['help']}"
    yield from (
        f"  {name:<22}installed from {point.value}"
        for name, point in registry.find_installed_methods().items()
    )


def listing() -> str:
    lines = [
        *_format_section(
            "Tasks (the first is the default)", {name: task.summary for name, task in TASKS.items()}
        ),
        "\nBenchmark tables\n  " + ", ".join(f"uci:{name}" for name in TABLES),
        *_format_methods(),
        *_format_section("Probes", PROBES),
        *_format_section("Bandit tasks (the first is the default)", BANDITS),
        *_format_section("Bandit baselines", BASELINES),
    ]
    return "\n".join(lines).strip()
