from apdepth.cli import main

raise SystemExit(main())
