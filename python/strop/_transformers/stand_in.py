"""The model without its weights, whose `generate` runs on a compiled generator.

So the model's own code still prepares each request and shapes its result. Its loop over tokens is replaced by
strop's where that has all the settings, and otherwise calls the compiled step.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from transformers import DynamicCache, generation
from transformers.modeling_outputs import CausalLMOutputWithPast

from strop import _core
from strop._errors import UnsupportedError
from strop._generation_settings import is_exact_cache, settings_from
from strop._generator import INPUT_NAMES, Prompt, logits_after, sequences_from
from strop._transformers.own_loop import own_settings

_TAKEN = {*INPUT_NAMES, *Prompt._fields, "cache", "use_cache", "logits_to_keep"}


class Request(NamedTuple):
    core: _core.Generator
    seed: int | None
    draft_tokens: int | None


current: contextvars.ContextVar[Request] = contextvars.ContextVar("request")


class _Tokens(DynamicCache):  # type: ignore[misc]
    """It holds only the tokens, by which the generator finds their keys and values."""

    def extended(self, tokens: torch.Tensor) -> Any:
        return self.update(tokens[:, None, :, None], tokens[:, None, :, None], 0)[0][:, 0, :, 0]


def _prompt_of(model: Any, tokens: torch.Tensor, given: dict[str, Any]) -> Prompt:
    """With whole masks, since transformers has dropped those that hide nothing."""
    if not model.config.is_encoder_decoder:
        mask = given.get("attention_mask")
        return Prompt(tokens, torch.ones_like(tokens) if mask is None else mask)
    if "encoder_outputs" in given:
        source = given["encoder_outputs"]["source"]
    else:
        source = Prompt.taken_from(None, dict(given))
    return Prompt(source.inputs, source.attention_mask, tokens, given.get("decoder_attention_mask"))


class _StandIn:
    """Its methods take the place of those of transformers."""

    config: Any
    device = torch.device("cpu")

    def compiled_forward(self, *args: Any, cache: Any = None, **given: Any) -> Any:
        given |= dict(zip([self.main_input_name], args, strict=False))  # type: ignore[attr-defined]
        tokens = given["decoder_input_ids" if self.config.is_encoder_decoder else "input_ids"]
        # A draft's logits are wanted for all its tokens, but a prompt's only for its last.
        is_draft = cache is not None and cache.is_drafting
        kept = given.get("logits_to_keep") or (tokens.shape[1] if is_draft else 1)
        if cache is None and given.get("use_cache"):
            cache = self._new_cache(False)
        prompt = _prompt_of(self, tokens if cache is None else cache.extended(tokens), given)
        return CausalLMOutputWithPast(logits=logits_after(current.get().core, prompt, kept), cache=cache)

    @staticmethod
    def _new_cache(is_drafting: bool) -> _Tokens:
        cache = _Tokens()
        cache.is_drafting = is_drafting
        return cache

    def _validate_model_kwargs(self, given: dict[str, Any]) -> None:
        super()._validate_model_kwargs(dict(given))  # type: ignore[misc]
        if given.get("cache") is not None:
            raise UnsupportedError(
                f"a generator takes no {type(given['cache']).__name__}, since it has a cache of its own: "
                "pass the whole conversation, of which it computes only what is new"
            )
        if others := [name for name, value in given.items() if name not in _TAKEN and value is not None]:
            raise UnsupportedError(f"a compiled generator has no input or output for {', '.join(others)}")

    def _prepare_cache_for_generation(self, config: Any, given: dict[str, Any], mode: Any, *_: Any) -> None:
        require_exact_cache(config.cache_implementation)
        if config.use_cache:
            given["cache"] = self._new_cache(mode == generation.GenerationMode.ASSISTED_GENERATION)

    def _maybe_prepare_encoder_kwargs_for_generation(
        self, inputs: Any, given: dict[str, Any], *_: Any, **__: Any
    ) -> Any:
        """The generator runs the encoder itself. transformers passes a tuple on as it is."""
        if self.config.is_encoder_decoder:
            given["encoder_outputs"] = {"source": Prompt(inputs, given.get("attention_mask"))}
        return given

    def _sample(self, tokens: torch.Tensor, **given: Any) -> Any:
        return self._search(super()._sample, tokens, given)  # type: ignore[misc]

    def _beam_search(self, tokens: torch.Tensor, **given: Any) -> Any:
        return self._search(super()._beam_search, tokens, given)  # type: ignore[misc]

    def _assisted_decoding(self, tokens: torch.Tensor, inputs_tensor: Any = None, **given: Any) -> Any:
        usual = super()._assisted_decoding  # type: ignore[misc]
        return _in_transformers(usual, tokens, given | {"inputs_tensor": inputs_tensor})

    def _search(self, usual: Callable[..., Any], tokens: torch.Tensor, given: dict[str, Any]) -> Any:
        config, request, has_encoder = (
            given["generation_config"],
            current.get(),
            self.config.is_encoder_decoder,
        )
        mask_name = "decoder_attention_mask" if has_encoder else "attention_mask"
        mask = given.get(mask_name)
        settings = own_settings(
            config, given["logits_processor"], given["stopping_criteria"], tokens.shape[1], mask
        )
        if settings is None:
            return _in_transformers(usual, tokens, given)
        seed = request.seed
        if config.do_sample and seed is None:
            seed = int(torch.randint(2**53, ()))
        copies = max(config.num_beams, config.num_return_sequences)
        prompt = _prompt_of(
            self, tokens[::copies], given | {mask_name: mask if mask is None else mask[::copies]}
        )
        own = settings_from(settings | {"seed": seed, "draft_tokens": request.draft_tokens})
        sequences = sequences_from(request.core, prompt, own, given.get("streamer"))
        if not config.return_dict_in_generate:
            return sequences
        kind = (
            generation.GenerateEncoderDecoderOutput if has_encoder else generation.GenerateDecoderOnlyOutput
        )
        return kind(sequences=sequences)


class _Seeded(torch.overrides.TorchFunctionMode):
    """Gives this thread's draws a generator of their own."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = function in (torch.multinomial, torch.rand, torch.rand_like)
        return function(*args, **({"generator": self._generator} if draws else {}) | (kwargs or {}))


def _in_transformers(loop: Callable[..., Any], tokens: torch.Tensor, given: dict[str, Any]) -> Any:
    """Its result has no cache."""
    seed = current.get().seed
    with contextlib.nullcontext() if seed is None else _Seeded(seed):
        result = loop(tokens, **given)
    if isinstance(result, torch.Tensor):
        return result
    return type(result)(**{name: value for name, value in result.items() if name != "cache"})


def require_exact_cache(implementation: Any) -> None:
    if not is_exact_cache(implementation):
        raise UnsupportedError(
            f"a generator has no '{implementation}' cache: "
            "its own is float32, or float16 with a lower precision"
        )


def as_stand_in(model: Any) -> Any:
    """It changes the model, which must be a private copy."""
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, torch.nn.Parameter(parameter.detach().to("meta"), requires_grad=False))
    usual = type(model)
    forward = functools.wraps(usual.forward)(
        lambda self, *args, **kwargs: self.compiled_forward(*args, **kwargs)
    )
    vars(model).pop("forward", None)
    model.__class__ = type(
        usual.__name__, (_StandIn, usual), {"forward": forward, "__module__": usual.__module__}
    )
    return model
