"""Fine-tune distilgpt2 on the text of Python's licence, in eager PyTorch and under strop."""

from collections.abc import Callable
from pathlib import Path
from sysconfig import get_path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
STEPS = 50
SHAPE = (2, 32)


def losses(compile_part: Callable[[Any], Any], steps: int = STEPS) -> list[float]:
    """Dropout is off, since strop draws other masks than eager."""
    text = Path(get_path("stdlib"), "LICENSE.txt").read_text()
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids)
    model = AutoModelForCausalLM.from_pretrained(MODEL, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0).train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5)
    run, step = compile_part(model), compile_part(optimiser.step)

    generator, curve = torch.Generator().manual_seed(0), []
    for _ in range(steps):
        starts = torch.randint(len(tokens) - SHAPE[1], (SHAPE[0], 1), generator=generator)
        batch = tokens[starts + torch.arange(SHAPE[1])]
        optimiser.zero_grad()
        loss = run(batch, labels=batch, use_cache=False).loss
        loss.backward()
        step()
        curve.append(loss.item())
    return curve


def with_strop(part: Any) -> Any:
    return torch.compile(part, backend="strop", options={"strict": True})


if __name__ == "__main__":
    curves = zip(losses(lambda part: part), losses(with_strop), strict=True)
    print("step  eager   strop")
    for number, (eager, own) in enumerate(curves):
        print(f"{number:4}  {eager:.4f}  {own:.4f}")
