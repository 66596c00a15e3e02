import ast
import subprocess
import sys
from pathlib import Path


def test_damaged_files_give_a_result_or_an_input_error():
    script = Path(__file__).with_name("fuzz.py")
    command = [sys.executable, script, "--cases", "200", "--large", "2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = ast.literal_eval(done.stdout)
    assert min(outcomes["read"], outcomes["refused"]) > 40
