import sys
from pathlib import Path

from workbench.paper.manual import renew

renew(*map(Path, sys.argv[1:]))
