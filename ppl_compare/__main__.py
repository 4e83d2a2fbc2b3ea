from ppl_compare.cli.main import main

raise SystemExit(main())
