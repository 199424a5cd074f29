"""What llmdyno needs to know of an engine. Every ability is off until an engine claims it."""

import re
import shutil
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol

from ..protocol import Spec
from ..quantize.schemes import BY_ENGINE
from .flags import Settings, UnsupportedSetting, asks_for_something, flag_name, given_flags, is_negated
from .release import EVERY_RELEASE, Release, Releases

BACKENDS = ("rocm", "vulkan", "cuda", "cpu")
if TYPE_CHECKING:
    from ..load.target import Target
    from ..quality.scorer import Scorer

TORCH_INDEX = "https://download.pytorch.org/whl/{}"

# Whether the installed release has a flag.
Knows = Callable[[str], bool]


def current_release(flag: str) -> bool:
    """Assumed where no installed release can be asked."""
    return True


@dataclass(frozen=True)
class ServerSpec:
    model: str
    settings: Settings = field(default_factory=dict)
    args: Sequence[str] = ()
    host: str = "127.0.0.1"
    port: int = 8000
    inner_port: int | None = None  # for an engine whose own processes meet on a fixed port
    revision: str | None = None
    trace_dir: str | None = None  # switches the profile routes on
    trace_shapes: bool = False
    quiet: bool = False  # log no requests: that costs time, and would make a hung server look alive
    admin_key: str = field(default="", repr=False)  # for the profile routes, where the engine guards them
    name: str = ""  # the model, as the user named it
    projector: str | None = None  # the file of its encoder of pictures, where that is apart from the model
    cores: int = 0  # how many the job is kept to; 0 for all

    @classmethod
    def of(cls, spec: Spec) -> "ServerSpec":
        """A launch's server, on any free port."""
        return cls(
            model=spec["model_path"] or spec["model"],
            settings=spec["settings"],
            args=spec["args"],
            port=0,
            name=spec["model"],
            projector=spec.get("projector_path"),
            cores=len(spec["cores"]),
        )


class Devices(NamedTuple):
    """What keeps an engine to a job's cards."""

    settings: Settings = {}
    variables: Mapping[str, str] = {}
    versions: Mapping[str, str | None] = {}  # for the result


class RunningConfig(NamedTuple):
    """What an engine says that it runs with, also where it chose that itself."""

    values: Mapping[str, str] = {}  # by flag or variable, as on a command line. A switch is True or False.
    offered: Mapping[str, Sequence[str]] = {}  # for a flag, the only values that it says it could run with


class InstallWay(NamedTuple):
    source: str  # for the user to read
    pip_installs: Sequence[Sequence[str]]  # the arguments of each `pip install`, in order
    conda_packages: Sequence[str] = ()  # with these, conda-forge makes the environment instead of venv


class KernelPlugin(NamedTuple):
    """How replaced operators reach the processes that an engine starts itself."""

    group: str  # of entry points
    entry: str  # module:function, in worker/kernels/
    allow_list_variable: str  # where it is set, only the plugins that it names are loaded


class LogProfiler(Protocol):
    @property
    def file(self) -> IO[bytes]:
        """It becomes the server's standard error."""

    def start(self) -> None: ...

    def stop(self, folder: Path) -> None:
        """Writes what was logged since `start` there."""

    def close(self) -> None: ...


class Engine:
    name: str  # as users write it
    title: str  # as its makers write it

    # Abilities.
    serves = False  # an OpenAI-style API, by `program` and `server_flags`
    listens_on_socket = False  # so that its port need not be open to the machine's other users
    runs_offline = False  # by the driver of its name in worker/offline/
    splits_over_gpus = False
    takes_recipes = False
    takes_kernels = False  # operators that `tune` has replaced
    has_memory_model = False  # it reserves a share of the memory, and fills that with cache
    loads_fp8 = False  # it can quantise as it loads
    follows_card_table = False  # the back ends and variables of hardware/targets are about it
    replicas_share_experts = False  # its data-parallel ranks split a model's experts between them
    negates_switches = False  # each switch has a --no- form
    picks_kernels_by_amdsmi = False  # by the first card listed there, which need not be the job's
    has_profiler = False  # it writes traces when it is asked to
    profiles_apart = False  # its profiler runs from the start or not at all, so a trace takes a launch of its own
    has_slots = False  # it splits its cache evenly between a fixed number of requests, so each load gets its own server
    finds_own_devices = False  # by `find_devices`; any other engine's cards are checked through PyTorch
    takes_server_command = False
    needs_real_weights = False
    kernel_plugin: KernelPlugin | None = None
    weight_formats: tuple[str, ...] = ()
    quantisers: Mapping[str, str] = {}  # from each value of --quantize that it can run, to who makes that
    offload_backends: tuple[str, ...] = ()  # its own ways to keep KV cache in host RAM, by InferenceX's names

    # By a card's vendor, with the usual one first.
    backends: Mapping[str, tuple[str, ...]] = {"amd": ("rocm",), "nvidia": ("cuda",), "cpu": ("cpu",)}

    # Where it comes from.
    images: Mapping[str, str] = {}  # by architecture, vendor or back end; pinned, so that figures can be repeated
    pinned_release: str | None = None  # the one in those images
    known_releases = EVERY_RELEASE  # those against whose source its flags and facts were checked
    package: str | None = None  # what Python imports, for an engine that is built on PyTorch
    executable: str | None = None  # for one that is a program of its own
    also_installed_with: tuple[str, ...] = ()  # engines whose `init --install` environment holds this one too

    # Its flags. The first three go from a neutral setting to the flag that takes the same value.
    size_flags: Mapping[str, str] = {}  # left out at 1, since older releases lack some of them
    valued_flags: Mapping[str, str] = {}
    switch_flags: Mapping[str, str] = {}
    other_flags: Mapping[str, str] = {}  # from a flag that `flags_for` writes by a rule of its own, to its setting
    flag_groups: Mapping[str, tuple[str, ...]] = {}  # for a setting whose value no single flag holds
    lacking_settings: Mapping[str, str] = {}  # each with the words for it in the refusal
    aliases: Mapping[str, str] = {}  # from another spelling of a flag to the usual one
    programs: tuple[tuple[str, ...], ...] = ()  # the words with which people start its server
    reserved_flags: tuple[str, ...] = ("--model", "--host", "--port")  # llmdyno decides these
    config_flag: str | None = None  # names a YAML file of more flags
    random_weight_flags: tuple[str, ...] = ()
    tool_call_flags: tuple[str, ...] = ()  # its server needs all of these to answer with a tool call
    cpu_flags: tuple[str, ...] = ()  # make it run on the CPU
    cpu_dtype: str | None = None  # where it does not keep the model's own on a CPU
    lacking_in: Mapping[str, Releases] = {}  # from a setting of `size_flags` to the releases that lack its flag

    # Its variables.
    variable_prefixes: tuple[str, ...] = ()  # of those that change what it does
    fixed_variables: Mapping[str, str] = {}  # for every launch
    cache_variables: Mapping[str, str] = {}  # each names a folder of the compile cache
    one_process_variables: Mapping[str, str] = {}  # make it run offline work in the process that started it
    fork_variables: Mapping[str, str] = {}  # make its server fork its engine, which then imports nothing anew
    cpu_cache_variable: str | None = None  # the KV cache's size on a CPU, in GiB
    moe_config_variable: str | None = None  # a folder of tuned MoE kernels' settings
    key_variable: str | None = None  # makes its server ask for a key
    admin_key_variable: str | None = None

    # Its server.
    health_route = "/health"
    help_flag = "--help"
    flag_files: Mapping[str, str] = {}  # a file of its package that came with a flag, and so proves it at no cost
    metric_names: Mapping[str, str] = {}  # from a name on /metrics to the reading of load/engine_metrics.py

    # Its log. The one group of each pattern holds the figure.
    log_signature: str | None = None  # tells its log from the default engine's
    stage_patterns: Mapping[str, str] = {}  # seconds, by the name of a stage of start-up
    memory_patterns: Mapping[str, str] = {}  # weight_bytes and kv_cache_bytes in GiB, and kv_cache_tokens
    unknown_variable_pattern: str | None = None

    # Images and installing.

    def default_backend(self, arch: str | None, vendor: str) -> str:
        return self.backends[vendor][0]

    def default_image(self, arch: str | None, vendor: str, backend: str | None = None) -> str | None:
        return self.images.get(arch or "") or self.images.get(vendor)

    def image_targets(self, image: str | None) -> Sequence[str] | None:
        """The AMD targets that one of its pinned images has code for, where the image's variables do not tell."""
        return None

    def release_of(self, image: str | None) -> Release | None:
        """The engine's version, where the image's tag is known to be that."""
        if image in self.images.values():
            return Release.parse(self.pinned_release)
        return None

    def version_hinted_by(self, image: str) -> str | None:
        """From a tag such as `rocm7.0_vllm_0.11.1`. Such an image often holds a build from between two releases."""
        repository, _, tag = image.partition("@")[0].removeprefix("docker.io/").rpartition(":")
        numbers = r"(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)"
        found = re.search(rf"{self.package}[_-]?v?{numbers}", tag)
        makers_repositories = {name.partition(":")[0] for name in self.images.values()}
        if found is None and repository in makers_repositories:
            found = re.match(f"v{numbers}", tag)
        return found[1] if found else None

    def lacks_setting(self, settings: Settings, release: Release | None) -> str | None:
        """Why the release surely has no flag for one of the settings, if that is so."""
        for setting, releases in self.lacking_in.items():
            if str(settings.get(setting) or 1) != "1" and releases.surely_include(release):
                return f"{self.title} {release} has no {self.size_flags[setting]}; name a newer --docker-image"
        return None

    def cannot_load(
        self, image: str | None, architectures: Sequence[str], args: Sequence[str] = (), release: Release | None = None
    ) -> str | None:
        """Why the release surely lacks a model's class, if that is so. With no `release`, the image's tag decides."""
        return None

    def too_old_for_recipe(
        self, image: str | None, needed_release: str | None, release: Release | None = None
    ) -> str | None:
        return None

    def install_ways(self, vendor: str) -> list[InstallWay]:
        """For `init --install`, best first."""
        return []

    @property
    def required_packages(self) -> list[str]:
        if self.package is None:
            return []
        return ["torch", self.package]

    def is_installed(self) -> bool:
        """In this Python, or on this PATH."""
        if self.executable:
            return bool(shutil.which(self.program("")[0]))
        return self.package is not None and bool(find_spec(self.package) or shutil.which(self.package))

    # From neutral settings to flags.

    def flags_for(self, settings: Settings, knows: Knows = current_release) -> list[str]:
        """With no model, host or port. Raises UnsupportedSetting."""
        for setting, what in self.lacking_settings.items():
            if asks_for_something(settings.get(setting)):
                raise UnsupportedSetting(f"{self.name} has no setting for {what}")
        flags = []
        for setting, flag in self.size_flags.items():
            if (settings.get(setting) or 1) > 1:
                flags += [flag, str(settings[setting])]
        for setting, flag in self.valued_flags.items():
            if settings.get(setting) is not None:
                flags += [flag, str(settings[setting])]
        for setting, flag in self.switch_flags.items():
            if settings.get(setting):
                flags.append(flag)
        if settings.get("quantize") and self.quantiser(settings["quantize"]) == BY_ENGINE:
            flags += ["--quantization", settings["quantize"]]
        return flags

    def quantiser(self, scheme: str) -> str:
        """Raises UnsupportedSetting."""
        if scheme not in self.quantisers:
            advice = f"choose from {', '.join(self.quantisers)}" if self.quantisers else "name a quantised model"
            raise UnsupportedSetting(f"{self.name} has no --quantize {scheme}: {advice}")
        return self.quantisers[scheme]

    def variables_for(self, settings: Settings) -> dict[str, str]:
        """For the settings that it takes by a variable, and not by a flag."""
        return {}

    def heeds(self, settings: Settings, name: str) -> bool:
        """Whether it would run otherwise without this one of the settings."""
        # Where these cannot be honoured, they are refused.
        if name in ("backend", "server_command", "kv_offload_gb", "quantize"):
            return True
        others = {other: value for other, value in settings.items() if other != name}
        same_flags = self.flags_for(settings) == self.flags_for(others)
        return not same_flags or self.variables_for(settings) != self.variables_for(others)

    def is_given_weights(self, settings: Settings) -> bool:
        """Else it finds a model by its name, and llmdyno downloads nothing."""
        return True

    def log_profiler(self) -> "LogProfiler | None":
        """For an engine that `profiles_apart`: what takes traces out of its log."""
        return None

    def can_profile(self, settings: Settings) -> bool:
        return self.has_profiler

    def refusal(self, settings: Settings, args: Sequence[str] = ()) -> str | None:
        """Why no machine could start it so, if that is the case."""
        if not self.splits_over_gpus and (settings.get("tp") or 1) > 1:
            return f"the {self.name} engine runs on one GPU, so it has no tp"
        if settings.get("server_command") and not self.takes_server_command:
            return f"llmdyno starts {self.name} itself: with --server-command, say --engine command"
        backend = settings.get("kv_offload_backend")
        if (backend or settings.get("kv_offload_gb")) and "launch_script" not in settings:
            if backend and backend not in self.offload_backends:
                return f"some points offload their KV cache through {backend}, which only --launch-scripts starts"
            if not self.offload_backends:
                return f"{self.name} has no setting for offloading its KV cache"
        try:
            self.flags_for(settings)
        except UnsupportedSetting as error:
            return str(error)
        return None

    def cpu_arguments(self, args: Sequence[str], env: Container[str]) -> list[str]:
        """What to add on a CPU, for a user who has not chosen a share of the memory."""
        return []

    # Reading and changing a user's raw flags.

    def flag_name(self, word: str) -> str | None:
        """The usual spelling of a flag. None for a value."""
        return flag_name(word, self.aliases)

    def value_of(self, args: Sequence[str], flag: str) -> str | None:
        """The last value that `args` give a flag: empty for a switch, and None if it is absent or negated."""
        value = None
        for given in given_flags(args, self.aliases):
            if given.name != self.flag_name(flag):
                continue
            value = given.value
            if given.negated and not is_negated(flag):
                value = None
        return value

    def settings_in(self, args: Sequence[str]) -> dict[str, str]:
        """Each flag's value as it was typed, and "True" or "False" for a switch.

        The key is the flag's neutral setting. A flag that has none goes by its own name, as in `cpu_offload_gb`.
        """
        neutral_names = self._settings_by_flag
        settings = {}
        for given in given_flags(args, self.aliases):
            own_name = given.name.lstrip("-").replace("-", "_")
            settings[neutral_names.get(given.name, own_name)] = given.value or str(not given.negated)
        return settings

    def replicas(self, args: Sequence[str]) -> int:
        """The data-parallel ranks that take GPUs of their own."""
        return 1

    def takes_input(self, args: Sequence[str], kind: str) -> bool:
        """Whether `args` leave a model its `image`, `video` or `audio` input."""
        return True

    def names_draft_model(self, args: Sequence[str]) -> bool:
        return any(word.startswith(("--spec", "-sc", "--draft")) for word in args)

    def needs_state_blocks(self, args: Sequence[str]) -> bool:
        """Whether it refuses to start with more sequences than its cache has blocks of recurrent state."""
        return False

    def why_not_quantisation(self, asked: str, checkpoint: str | None, release: Release | None) -> str | None:
        """Why it surely refuses this `--quantization` for a checkpoint of that method. None is one with none."""
        return None

    def why_not_flags(self, args: Sequence[str], release: Release | None) -> str | None:
        """Why its parser surely refuses `args`."""
        return None

    def asks_for_random_weights(self, args: Sequence[str]) -> bool:
        if not args:
            return False
        for wanted in given_flags(self.random_weight_flags, self.aliases):
            value = self.value_of(args, wanted.name)
            if value is not None and wanted.value in ("", value):
                return True
        return False

    def without(self, args: Sequence[str], flags: Iterable[str]) -> tuple[str, ...]:
        """`args` less the flags that `flags` name, in any spelling, and less their values."""
        unwanted = {self.flag_name(word) for word in flags}
        kept = []
        keeping = True
        for word in args:
            name = self.flag_name(word)
            if name is not None:
                keeping = name not in unwanted
            if keeping:
                kept.append(word)
        return tuple(kept)

    def without_settings(self, args: Sequence[str], names: Iterable[str]) -> tuple[str, ...]:
        """`args` less the flags that set these neutral settings."""
        unwanted = set(names)
        flags = [flag for flag, setting in self._settings_by_flag.items() if setting in unwanted]
        for setting in unwanted:
            flags += self.flag_groups.get(setting, ())
        return self.without(args, flags)

    def overlay(self, flags: Sequence[str], args: Sequence[str]) -> list[str]:
        """Our `flags` and then the user's `args`, which replace those that they set again."""
        return [*self.without(flags, args), *args]

    @cached_property
    def _settings_by_flag(self) -> dict[str, str]:
        settings = dict(self.other_flags)
        for table in (self.size_flags, self.valued_flags, self.switch_flags):
            for setting, flag in table.items():
                settings[flag] = setting
        return {self.flag_name(flag) or flag: setting for flag, setting in settings.items()}

    # Starting it.

    def launch_variables(self, cache: str) -> dict[str, str]:
        variables = dict(self.fixed_variables)
        for variable, folder in self.cache_variables.items():
            variables[variable] = f"{cache}/{folder}"
        return variables

    def slow_exit_variables(self, seconds: int) -> dict[str, str]:
        """Make it wait that long for its processes to exit, since a profiler writes its files then."""
        return {}

    def flags_known_in(self, release: Release | None) -> Knows:
        """For a command line that is written where the engine itself cannot be asked."""
        return current_release

    def program(self, python: str) -> list[str]:
        """The server's command line, up to its arguments."""
        raise NotImplementedError(f"{self.name} has no server")

    def program_for(self, settings: Settings, python: str) -> list[str]:
        return self.program(python)

    def find_devices(self, spec: Spec, env: Mapping[str, str]) -> Devices:
        """In the worker, before it starts. Raises KnownFailure where it would not run on the planned cards."""
        raise NotImplementedError(f"{self.name}'s cards are checked through PyTorch")

    def server_flags(self, spec: ServerSpec, knows: Knows) -> list[str]:
        """The model, where to listen, and `flags_for` the settings."""
        raise NotImplementedError(f"{self.name} has no server")

    def server_command(self, spec: ServerSpec, python: str = "python3", knows: Knows = current_release) -> list[str]:
        """Raises UnsupportedSetting."""
        return [*self.program_for(spec.settings, python), *self.overlay(self.server_flags(spec, knows), spec.args)]

    def standalone_command(self, spec: ServerSpec, python: str, knows: Knows) -> list[str]:
        """For a container of its image that sees only the job's cards, and in which no worker runs."""
        return self.server_command(spec, python, knows)

    def server_variables(self, spec: ServerSpec, knows: Knows = current_release) -> dict[str, str]:
        variables = {**self.fixed_variables, **self.variables_for(spec.settings)}
        if self.admin_key_variable and spec.admin_key:
            variables[self.admin_key_variable] = spec.admin_key
        return variables

    def served_name(self, listed: Sequence[str], spec: ServerSpec) -> str | None:
        """Which of the models that its server lists is the job's. Raw arguments may have renamed it."""
        return next(iter(listed), spec.model)

    def memory_in(self, log: str) -> dict[str, int]:
        """The figures of `memory_patterns`, in bytes, where no one line of its log holds them."""
        return {}

    def config_command(self, server_command: Sequence[str]) -> list[str] | None:
        """For an engine whose log omits some of its settings: a program that prints them for `config_in`."""
        return None

    def config_in(self, log: str) -> RunningConfig:
        return RunningConfig()

    def profile_request(self, spec: ServerSpec) -> dict[str, Any] | None:
        """The body of `POST /start_profile`."""
        return None

    def scorer(self, target: "Target", model: str) -> "Scorer | None":
        """How its server is asked for log-probabilities. With none, the other engines' ways are tried."""
        return None

    def lacks_for_tool_calls(self, args: Sequence[str]) -> list[str]:
        """Those of `tool_call_flags` that `args` do not give."""
        if self.config_flag and self.value_of(args, self.config_flag):  # its file may give them
            return []
        return list(self.without(self.tool_call_flags, args))

    def behind_proxy(self, args: Sequence[str], model_name: str, socket: str, media_urls: bool) -> list[str]:
        """`args`, with what it needs to stand behind the key check of `serve`."""
        return list(args)

    def with_default(self, args: Sequence[str], flag: str, value: str) -> list[str]:
        if self.value_of(args, flag) is None:
            return [*args, flag, value]
        return list(args)
