from actstore._cli import main

raise SystemExit(main())
