"""`python -m pcca`."""

from pcca.cli import main

raise SystemExit(main())
