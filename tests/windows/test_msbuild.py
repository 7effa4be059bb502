"""The redirection of nvcc, as MSBuild's own engine evaluates it.

The .NET SDK has no C++ or CUDA targets, so a small project sets and imports as a Visual Studio one does.
"""

import json

import pytest

from cacheclient.build import msbuild
from cacheclient.build.home import LAUNCHER_FOLDER, Home
from cacheclient.compile.names import LAUNCHER, resolve
from testbed.jobs import clean_environment, run, script, write
from testbed.tools import TOOLS, missing

pytestmark = pytest.mark.slow
DOTNET = TOOLS / "dotnet/lib/dotnet/dotnet"
PROJECT = """<Project>
  <PropertyGroup><CudaToolkitNvccPath {condition}>$(Toolkit)/bin//nvcc</CudaToolkitNvccPath></PropertyGroup>
  <Import Project="$(ForceImportBeforeCppTargets)" Condition="Exists('$(ForceImportBeforeCppTargets)')" />
</Project>
"""


@pytest.mark.parametrize("condition", ["", """Condition="'$(CudaToolkitNvccPath)' == ''" """])
def test_each_project_gets_a_shim_for_the_nvcc_that_it_has_chosen(tmp_path, condition):
    if not DOTNET.exists():
        missing("the .NET SDK", "run `make test-windows`")
    toolkits = [tmp_path / name for name in ("CUDA (x86) & 'more'", "v11.8", "unknown")]
    for toolkit in toolkits:
        script(toolkit / "bin/nvcc", "")
    own = "<Project><PropertyGroup><Own>kept</Own></PropertyGroup></Project>"
    write(tmp_path, {"p.proj": PROJECT.format(condition=condition), "own.targets": own, "home/unused": ""})
    environ = {"PATH": f"{toolkits[0]}/bin", "CUDA_PATH_V11_8": str(toolkits[1])}
    environ["ForceImportBeforeCppTargets"] = str(tmp_path / "own.targets")
    variables = clean_environment() | msbuild.for_nvcc(
        Home(tmp_path / "home", LAUNCHER_FOLDER / LAUNCHER), environ, ()
    )
    variables |= {"DOTNET_CLI_TELEMETRY_OPTOUT": "1", "DOTNET_CLI_HOME": str(tmp_path), "DOTNET_NOLOGO": "1"}
    variables |= {
        "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    }
    for toolkit in toolkits:
        command = [DOTNET, "msbuild", "p.proj", "-nodeReuse:false", "-getProperty:CudaToolkitNvccPath,Own"]
        found = json.loads(run(command, tmp_path, variables | {"Toolkit": str(toolkit)}).stdout)["Properties"]
        nvcc = found["CudaToolkitNvccPath"]
        assert found["Own"] == "kept" and resolve(nvcc, "").replace("//", "/") == f"{toolkit}/bin/nvcc"
        assert nvcc.startswith(f"{tmp_path}/home/") == (toolkit.name != "unknown")
