import subprocess
import sys

HELP_SCRIPT = """
import sys
from masksdm.app.cli.main import main

for command in [], ["map"], *([name] for name in main.commands):
    main([*command, "--help"], standalone_mode=False)
print({"torch", "rasterio", "pandas"} & set(sys.modules))
"""


def test_help_imports_no_heavy_library():
    output = subprocess.check_output([sys.executable, "-c", HELP_SCRIPT], text=True)
    assert "--threshold" in output
    assert output.splitlines()[-1] == "set()"
