import sys

from senone.jobs.cli import main

sys.exit(main())
