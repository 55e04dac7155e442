"""A conversation in the terminal. Each turn computes only what it adds: python examples/chat.py [MODEL]"""

import sys

import strop
import transformers

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
fast = strop.compile(transformers.AutoModelForCausalLM.from_pretrained(name), precision="int8-weights")
streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)

turns = []
print("> ", end="", flush=True)
for line in sys.stdin:
    turns.append({"role": "user", "content": line.strip()})
    inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    reply = fast.generate(**inputs, max_new_tokens=256, streamer=streamer)[0, inputs["input_ids"].shape[1] :]
    turns.append({"role": "assistant", "content": tokenizer.decode(reply, skip_special_tokens=True)})
    print("> ", end="", flush=True)
