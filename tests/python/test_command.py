import json

import rig

import kvactor


def test_the_command_is_the_program_of_the_same_version():
    result = rig.python("-m", "kvactor", "--version")
    assert (result.returncode, result.stdout) == (0, f"kvactor {kvactor.__version__}\n")


def test_it_passes_on_its_arguments_and_the_exit_status(tmp_path):
    file = tmp_path / "a file.toml"
    file.write_text('[memory]\nsize = "2MiB"\n')
    result = rig.python("-m", "kvactor", "config", "--json", file)
    assert json.loads(result.stdout)["memory"]["size"] == 2 << 20
    file.write_text("[memory]\nsiez = 1\n")
    result = rig.python("-m", "kvactor", "config", file)
    assert result.returncode == 2
    assert "memory.siez" in result.stderr
