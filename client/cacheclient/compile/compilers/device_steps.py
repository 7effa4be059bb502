"""nvcc's two slow steps, cicc and ptxas: what their results depend on, and how nvcc comes to call our shims.

nvcc stays the driver, so its threads, messages and dependency files are its own. It is only told not to read
nvcc.profile, and gets the same variables from its environment, with another folder for these two programs and
for cudafe++.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from cacheclient.compile import names
from cacheclient.compile.call import Call, decode
from cacheclient.compile.compilers import device_text, programs, toolkit
from cacheclient.compile.compilers.programs import Evidence
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.inputs import files

_OTHER_PROGRAMS = ("fatbinary", *toolkit.NO_PROGRAMS)
_VERSIONS = (11, 8), (13, 5)  # The oldest and the newest whose steps have been compared with plain nvcc's.
_KEY_VERSION = 1
_TEMPORARY = re.compile(r"tmpxft_\w{8}_\d{8}(?:-\d+)?")
_FILE_OPTIONS = (
    *("-o", "--include_file_name", "--module_id_file_name"),
    *("--gen_c_file_name", "--stub_file_name", "--gen_device_file_name"),
)
_SOURCE_OPTIONS = ("--orig_src_file_name", "--orig_src_path_name")
# With these, cicc makes something else than PTX, or PTX that holds more than the key would.
_BEYOND_THE_KEY = re.compile(r"-g$|--device-debug|-show-src|.*(?:lto|optix|tile)")
# The hash of the source's path, and its name. Without an external name, a hash of its time and a pid follow.
_MODULE_ID = re.compile(rb"(_[0-9a-f]{8}_(\d+)_(\w+))_[0-9a-f]{8}_\d+")
_SOURCE_FILE = re.compile(rb'^\s*\.file\s+\d+\s+"(.*)"', re.MULTILINE)


class Detour(NamedTuple):
    """What makes nvcc call the shims."""

    words: list[str]
    variables: dict[str, str]


class Step(NamedTuple):
    options: list[str]
    """Without the files' names."""
    input: str
    paths: dict[str, str]
    """By the option that names each."""

    @property
    def output(self) -> str:
        return self.paths["-o"]

    @property
    def has_line_numbers(self) -> bool:
        return any("generate-line-info" in word for word in self.options)

    @property
    def makes_plain_ptx(self) -> bool:
        is_usual = all(option in self.paths for option in _FILE_OPTIONS)
        return is_usual and not any(map(_BEYOND_THE_KEY.match, self.options))


def read(arguments: list[str]) -> Step | None:
    """None for a line with a file whose part is not known."""
    options, inputs, paths = [], [], {}
    words = iter(arguments)
    for word in words:
        if word in (*_FILE_OPTIONS, *_SOURCE_OPTIONS):
            paths[word] = next(words, "")
        elif _TEMPORARY.search(word):
            inputs.append(word)
        else:
            options.append(word)
    return Step(options, inputs[0], paths) if len(inputs) == 1 and "-o" in paths else None


def find_detour(evidence: Evidence, words: list[str], version: str) -> Detour:
    """Raises Uncacheable unless nvcc runs just the same steps with it, and each is one that is known."""
    call, shims = evidence.call, evidence.call.settings.step_shims
    if not _VERSIONS[0] <= tuple(map(int, re.findall(r"\d+", version))) <= _VERSIONS[1]:
        raise Uncacheable(f"the steps of CUDA {version} are not known")
    evidence.driver(call.compiler)
    if evidence.has_script:
        raise Uncacheable("nvcc is a script that does more than forward its arguments")
    lines = toolkit.dry_run(call, words, {})
    variables, steps = toolkit.variables_in(lines), toolkit.steps_in(lines)
    evidence.watch(os.path.join(variables["_HERE_"], "nvcc.profile"))
    host = next(step[0] for step in steps if "-D__NVCC__" in step)
    for program, *_ in steps:
        name = names.name_of(program)
        if program != host and name not in (*names.DEVICE_STEPS, *_OTHER_PROGRAMS):
            raise Uncacheable(f"nvcc runs {name}, which is not known")
        if name in names.DEVICE_STEPS:  # A shim runs the next program of its name.
            real, found = (evidence.find(each, variables.get("PATH", "")) for each in (program, name))
            if programs.is_script(real) or not os.path.samefile(real, found):
                raise Uncacheable(f"{name} is not the toolkit's own")

    from_profile = {name: value for name, value in variables.items() if not re.fullmatch("_.*_", name)}
    from_profile.update(CICC_PATH=shims, PATH=shims + os.pathsep + variables.get("PATH", ""))
    detour = Detour(["-noprof", "-ldir", variables.get("NVVMIR_LIBRARY_DIR", "")], from_profile)
    by_detour = toolkit.steps_in(toolkit.dry_run(call, [*detour.words, *words], detour.variables))
    if list(_comparable(by_detour)) != list(_comparable(steps)):
        raise Uncacheable("nvcc runs other steps without its profile")
    return detour


def steady_module_id(arguments: list[str]) -> None:
    """After cudafe++. It replaces a module id that differs in every run, and with it the device code's names.

    A source that defines nothing external, such as one of template instances, has such an id. It stays where
    it keeps two objects' symbols apart: with relocatable device code, or an unnamed namespace on the host.
    """
    named = dict(zip(arguments, arguments[1:]))
    if "--gen_module_id_file" not in arguments or "--device-c" in arguments:
        return
    found = _MODULE_ID.fullmatch(files.read(path := named["--module_id_file_name"]))
    if found and int(found[2]) == len(found[3]):
        host_code = files.read(named["--gen_c_file_name"])
        if host_code.count(found[0]) == host_code.count(b"#define _NV_ANON_NAMESPACE _GLOBAL__N_" + found[0]):
            with open(path, "wb") as file:
                file.write(found[1] + b"_00000000_0")


def front_end_command(command: list[str], step: Step) -> list[str]:
    """It has cicc stop early, and write the code that its optimiser would get in the place of the PTX."""
    return [*command, "-lto", *([] if step.has_line_numbers else ["--no-line-numbers"])]


def front_end_state(step: Step) -> str:
    """A digest of what cicc's front end leaves beside its output, the host's side of the kernels included."""
    return files.digest([files.content_digest(step.paths[option]) for option in _FILE_OPTIONS[-2:]])


def ptx_key(call: Call, step: Step) -> str:
    """After `front_end_command`.

    The intermediate code is all that the kernels mean. The lowered C text is in the key too, since that code
    has been simplified. The text alone would not do: it lacks __maxnreg__, __cluster_dims__,
    __grid_constant__ and [[likely]].
    """
    lowered = files.read(step.paths["--gen_device_file_name"])
    text = device_text.essence(lowered, keeps_lines=step.has_line_numbers)
    place = [call.cwd, *map(step.paths.get, _SOURCE_OPTIONS)] if step.has_line_numbers else []
    library = Evidence(call).content(os.path.join(call.environ["NVVMIR_LIBRARY_DIR"], "libdevice.10.bc"))
    return _key(call, step, files.content_digest(step.output), decode(text), place, library)


def cubin_key(call: Call, step: Step) -> str:
    """With line numbers, ptxas writes down each source's size and time. The time differs in any checkout."""
    sources = _SOURCE_FILE.findall(files.read(step.input))
    sizes = [files.signature(decode(path))[2:3] for path in sources]
    return _key(call, step, files.content_digest(step.input), sizes)


def _key(call: Call, step: Step, *parts: object) -> str:
    program = Evidence(call).step(call.compiler)
    return files.digest(_KEY_VERSION, program, step.options, programs.steering_variables(call), *parts)


def _comparable(steps: list[list[str]]) -> Iterator[list[str]]:
    for program, *words in steps:
        yield [names.name_of(program), *(_TEMPORARY.sub("", word) for word in words)]
