"""strop under a program that imports ONNX Runtime itself."""

import functools
import importlib.machinery
import importlib.util
import sys
import types
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from strop import _core
from strop._errors import Error, InputError, UnsupportedError
from strop._options import parse_options
from strop.onnx._settings import PROVIDER as CPU

STROP = "StropExecutionProvider"
_OPTIONS = ("database", "opt_level", "precision", "target", "threads", "tune")
_OLDEST = (1, 23)
"""The first ONNX Runtime that loads plug-ins. The stand-in gives it as its own version."""
_ERRORS = {
    **dict.fromkeys(("Fail", "InvalidGraph", "InvalidProtobuf", "NoSuchFile", "RuntimeException"), Error),
    "InvalidArgument": InputError,
    "NotImplemented": UnsupportedError,
}

_options: dict[str, Any] = {}
"""Those of the latest `install`."""
_with_strop: weakref.WeakSet[Any] = weakref.WeakSet()
"""The SessionOptions to which `install` has added the provider."""


def provider_library() -> str:
    """The path of `StropExecutionProvider`, for ONNX Runtime's `register_execution_provider_library`."""
    path = Path(_core.__file__).with_name("libstrop_provider.so")
    if not path.exists():
        raise UnsupportedError(
            "this strop was built without ONNX Runtime's headers, so it has no provider: install the wheel, "
            "or build it with ONNXRUNTIME_ROOT set to the folder that has their `include`"
        )
    return str(path)


def install(*, explain: bool = False, **options: Any) -> None:
    """Run every later `onnxruntime.InferenceSession` on the CPU on strop, with these options.

    Where ONNX Runtime is installed, that is through the provider. Elsewhere `strop.onnx` stands in for it.
    With `explain`, each session says on stderr how much of its model strop runs.
    """
    for name in options.keys() - _OPTIONS:
        raise TypeError(f"install has no option '{name}': the options are explain, {', '.join(_OPTIONS)}")
    if options.get("precision") == "auto":
        raise ValueError("precision auto needs inputs to measure its error on: with install, choose int16")
    parsed = parse_options(options, has_model=False)
    if parsed.is_for_gpu or not isinstance(options.get("tune", 0), int | float):
        raise ValueError("install takes a processor for its target, and seconds for `tune`")
    _replace_sessions()
    _options.clear()
    _options.update({name: value for name, value in options.items() if value is not None})
    _options.update({"explain": 1} if explain else {})


@functools.cache
def _replace_sessions() -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        _add_stand_in()
        return
    import onnxruntime

    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < _OLDEST:
        raise UnsupportedError(
            f"ONNX Runtime {onnxruntime.__version__} loads no plug-ins: upgrade it to 1.23"
        )
    if not _devices(onnxruntime):
        onnxruntime.register_execution_provider_library(STROP, provider_library())
    _wrap_sessions(onnxruntime)


def _devices(runtime: Any) -> list[Any]:
    return [device for device in runtime.get_ep_devices() if device.ep_name == STROP]


def _suits(runtime: Any, settings: Any, providers: Sequence[Any] | None) -> bool:
    """Whether the session would run on the CPU alone, and can have compiled nodes."""
    names = {each if isinstance(each, str) else each[0] for each in providers or ()}
    others = names & {STROP, *runtime.get_available_providers()} - {CPU, "AzureExecutionProvider"}
    has_own = not names and settings.has_providers() and settings not in _with_strop
    return not (others or has_own or settings.optimized_model_filepath)


def _providers_for(
    runtime: Any, settings: Any, providers: Any, provider_options: Any
) -> tuple[Sequence[Any] | None, Sequence[Any] | None]:
    """What to pass in the place of the last two arguments."""
    if not _suits(runtime, settings, providers):
        return providers or ([CPU] if settings in _with_strop else None), provider_options
    threads = {"threads": settings.intra_op_num_threads} if settings.intra_op_num_threads > 0 else {}
    own = {name: str(value) for name, value in (threads | _options).items()}
    if STROP not in runtime.get_available_providers():  # older versions know a plug-in only by its devices
        if settings not in _with_strop:
            settings.add_provider_for_devices(_devices(runtime), own)
            _with_strop.add(settings)
        return None, None
    if provider_options is None:
        return [(STROP, own), *(providers or [CPU])], None
    return [STROP, *(providers or ())], [own, *provider_options]


def _wrap_sessions(runtime: Any) -> None:
    """The class itself changes, since a library may have imported or subclassed it already."""
    session = runtime.InferenceSession
    create, set_providers = session.__init__, session.set_providers

    @functools.wraps(create)
    def create_on_strop(
        self: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        self._settings_for_strop = settings = sess_options or runtime.SessionOptions()
        create(
            self,
            path_or_bytes,
            settings,
            *_providers_for(runtime, settings, providers, provider_options),
            **kwargs,
        )

    @functools.wraps(set_providers)
    def set_providers_on_strop(self: Any, providers: Any = None, provider_options: Any = None) -> None:
        settings = getattr(self, "_settings_for_strop", None)
        if settings is not None:
            providers, provider_options = _providers_for(runtime, settings, providers, provider_options)
        set_providers(self, providers, provider_options)

    session.__init__, session.set_providers = create_on_strop, set_providers_on_strop


def _add_stand_in() -> None:
    own = sys.modules["strop.onnx"]

    class InferenceSession(own.InferenceSession):  # type: ignore[name-defined,misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            options = _options | kwargs
            explains = options.pop("explain", False)
            super().__init__(*args, **options)
            if explains:
                print("strop stands in for ONNX Runtime, and takes all nodes.", file=sys.stderr)

    names = {name: getattr(own, name) for name in own.__all__}
    names |= {"InferenceSession": InferenceSession, "__version__": "{}.{}.0".format(*_OLDEST)}
    inner = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
    for name in ("onnxruntime", "onnxruntime.capi", *(f"onnxruntime.capi.{each}" for each in inner)):
        module: types.ModuleType = importlib.util.module_from_spec(
            importlib.machinery.ModuleSpec(name, None, is_package=True)
        )
        parent, _, last = name.rpartition(".")
        vars(module).update(names | (_ERRORS if last in inner else {}))
        sys.modules[name] = module
        if parent:
            setattr(sys.modules[parent], last, module)
