import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from differential.long_run import main  # noqa: E402

sys.exit(main())
