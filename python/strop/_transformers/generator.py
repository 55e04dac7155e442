"""`strop.compile` for a model of transformers that can generate."""

import copy
import dataclasses
import json
import os
from typing import Any, Self

import torch
from transformers import GenerationConfig

from strop import _core, _profile, _report
from strop._errors import InputError, UnsupportedError
from strop._generation_settings import settings_from
from strop._generator import INPUT_NAMES, Generator, Prompt, as_input
from strop._options import Options
from strop._torch.region import usual_threads
from strop._transformers.flows import Flows
from strop._transformers.inputs import positions_of
from strop._transformers.stand_in import Request, as_stand_in, current, require_exact_cache
from strop._transformers.step import Step


def _require_suitable(model: Any, options: Options) -> None:
    for name in ("dynamic", "calibration", "connected", "verify"):
        if getattr(options, name):
            raise ValueError(f"option '{'runner' if name == 'connected' else name}' is not for a generator")
    if options.precision == "auto":
        raise ValueError("precision auto is not for a generator: choose int16, int8-weights or int4-weights")
    if options.is_for_gpu or model.device.type != "cpu":
        raise UnsupportedError("strop generates only on CPUs: on a GPU, use torch.compile")


class CompiledGenerator(Generator):
    def __init__(self, model: Any, options: Options) -> None:
        _require_suitable(model, options)
        options = dataclasses.replace(options, threads=options.threads or usual_threads()).with_new_budget()
        try:
            with torch.inference_mode(False):
                step = Step(model)
                self._flows = flows = Flows(step, options)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"{type(model).__name__} cannot be compiled as a generator: {error}. "
                "model.forward = torch.compile(model.forward, backend='strop') runs any model"
            ) from error
        self._programs, self._tuning = flows.all, options.budget.outcome if options.budget else None
        self._limits = _core.TokenLimits(step.vocabulary, step.positions), _encoder_limits(step)
        self._interface = _interface_of(step)
        self._stand_in = as_stand_in(step.model)
        self.config = step.config
        self._core = _core.Generator(
            self._language_model(), flows.step.core, flows.encoder.core if flows.encoder else None
        )

    @property
    def generation_config(self) -> Any:
        """A copy of the model's. Changes to it hold for later requests, and are saved."""
        return self._stand_in.generation_config

    def _language_model(self) -> _core.LanguageModel:
        usual = vars(GenerationConfig())
        stored = {
            name: x
            for name, x in self.generation_config.to_dict().items()
            if x is not None and name[0] != "_"
        }
        others = {name: stored.pop(name) for name in list(stored) if name not in usual}
        name = self.config.name_or_path
        notes = json.dumps(
            {"name": os.path.abspath(name) if os.path.isdir(name) else name, "settings": others}, default=str
        )
        settings = [each for each in settings_from(stored) if each.values]
        return _core.LanguageModel(*self._limits, self._flows.caches, settings, notes)

    def generate(self, inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
        require_exact_cache(kwargs.get("cache_implementation"))
        if isinstance(kwargs.get("assistant_model"), Generator):
            raise UnsupportedError("an assistant_model is one of transformers' own, and not a compiled one")
        main = self._stand_in.main_input_name
        if inputs is not None and kwargs.setdefault(main, inputs) is not inputs:
            raise InputError(f"generate() got {main} twice")
        names = [
            name
            for name in (*INPUT_NAMES, *Prompt._fields)
            if not isinstance(kwargs.get(name), torch.Tensor | None)
        ]
        kwargs |= {name: torch.tensor(as_input(kwargs[name], "mask" in name)) for name in names}
        for given in map(kwargs.get, INPUT_NAMES):
            if given is not None and (given.ndim < 2 or given.numel() == 0):
                cause = "empty" if given.numel() == 0 else "not a batch"
                raise InputError(
                    f"the prompt is {cause}: it has shape {list(given.shape)}, and not [rows, length]"
                )
        token = current.set(Request(self._core, kwargs.pop("seed", None), kwargs.pop("draft_tokens", None)))
        try:
            result = self._stand_in.generate(kwargs.pop(main, None), *args, **kwargs)
        finally:
            current.reset(token)
        is_numpy = not set(names).isdisjoint(INPUT_NAMES)
        return result.numpy() if is_numpy and isinstance(result, torch.Tensor) else result

    def session(self) -> Self:
        twin = super().session()
        twin._stand_in = copy.copy(self._stand_in)
        twin._stand_in.generation_config = copy.deepcopy(self.generation_config)
        return twin

    def explain(self) -> _report.Explanation:
        return _report.explain(self._programs, [])

    def profile(self, /, *args: Any, **kwargs: Any) -> _profile.Profile:
        """Of the encoder, and of one step after a prompt of this shape."""
        shape = Prompt.taken_from(next(iter(args), None), kwargs).inputs.shape
        sizes = self._flows.sizes_after(shape[0], shape[1])
        return _profile.profile([(flow, flow.example(sizes)) for flow in reversed(self._flows.all)], True)

    def _add_to(self, package: _core.Package) -> None:
        _core.keep_alive(package, self)
        flows = [flow.core for flow in self._flows.all]
        _core.add_generator(
            package, self._interface, self._language_model(), flows, self._explanation_as_json()
        )


def _encoder_limits(step: Step) -> _core.TokenLimits | None:
    if step.encoder is None:
        return None
    if step.signal_shape is not None:
        return _core.TokenLimits(0, 0)
    return _core.TokenLimits(
        step.encoder.get_input_embeddings().weight.shape[0], positions_of(step.encoder.config)
    )


def _interface_of(step: Step) -> _core.Interface:
    """For people: a generator is called with a request."""

    def tokens(name: str) -> _core.Terminal:
        return _core.Terminal(name, "int64", [-1, -1], ["rows", "length"], [1, 1])

    if step.signal_shape is None:
        return _core.Interface([tokens("input_ids")], [tokens("sequences")], "")
    shape = step.signal_shape
    signal = _core.Terminal(
        step.input_name, "float32", [-1, *shape], ["rows", *[""] * len(shape)], [1, *shape]
    )
    return _core.Interface([signal], [tokens("sequences")], "")
