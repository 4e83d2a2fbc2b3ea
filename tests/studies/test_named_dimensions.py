import numpy as np
import pytest
import xarray as xr

from ppl_compare import UserError, compare
from ppl_compare.studies.named_dimensions import align_dimensions

F = np.random.default_rng(0).random((3, 3, 3))  # equal sizes, so only names can tell the axes apart
ROW = xr.DataArray(np.arange(3), dims="row")


@pytest.mark.parametrize("dims", [("sample", "row"), ("row", "sample"), ("row", "member"), ("draw", "row")])
def test_a_netcdf_file_is_read_by_dimension_names(table, tmp_path, dims):
    run = compare(table, target="y", hidden=0, methods="map")
    index = run.dataset.test.index
    f = np.random.default_rng(0).normal(np.arange(len(index)), size=(len(index), len(index)))
    noise_sd = 1.0 + np.arange(len(index))
    variables = {"f": (dims, f.T if dims[0] == "row" else f), "noise_sd": ("row", noise_sd)}
    xr.Dataset(variables, {"row": index}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    run.add_draws(tmp_path / "other.nc")
    np.testing.assert_allclose(run.rows("other")["mean"], f.mean(0))
    np.testing.assert_allclose(run.rows("other")["risk_sd"], noise_sd)


def test_noise_sd_is_aligned_with_f():
    f = xr.DataArray(F, dims=("chain", "draw", "f_dim_0")).transpose("f_dim_0", "draw", "chain")
    aligned = align_dimensions(
        {"f": f, "noise_sd": xr.DataArray(F[0].T, dims=("draw", "chain")), "row": ROW}, 3, None
    )
    np.testing.assert_array_equal(aligned["f"], F)
    np.testing.assert_array_equal(aligned["noise_sd"][..., 0], F[0])


def test_stacked_chains_are_unstacked():
    f = xr.DataArray(F, dims=("chain", "draw", "row")).stack(sample=("draw", "chain")).reset_index("sample")
    aligned = align_dimensions({"f": f, "noise_sd": xr.DataArray(1.0), "row": ROW}, 3, None)
    np.testing.assert_array_equal(aligned["f"], F)


def test_classes_are_ordered_by_their_labels():
    f = xr.DataArray(F, {"class": ["c", "a", "b"]}, ("sample", "row", "class")).transpose()
    np.testing.assert_array_equal(align_dimensions({"f": f, "row": ROW}, 3, "abc")["f"], F[..., [1, 2, 0]])
    with pytest.raises(UserError, match="class coordinate"):
        align_dimensions({"f": f, "row": ROW}, 3, "abd")


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        (("a", "b", "row"), "ambiguous"),
        (("draw", "sample", "row"), "do not fit"),
        (("chain", "row"), "do not fit"),
    ],
)
def test_unclear_dimensions_are_refused(dims, message):
    f = xr.DataArray(np.ones((3,) * len(dims)), dims=dims)
    with pytest.raises(UserError, match=message):
        align_dimensions({"f": f, "noise_sd": xr.DataArray(1.0), "row": ROW}, 3, None)
