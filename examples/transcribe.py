"""Speech to text, from a mono WAV file with 16-bit samples at 16 kHz: python examples/transcribe.py FILE"""

import sys
import wave

import numpy as np
import strop
import transformers

name = "openai/whisper-tiny"
processor = transformers.AutoProcessor.from_pretrained(name)
fast = strop.compile(transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name))

with wave.open(sys.argv[1]) as file:
    if file.getparams()[:3] != (1, 2, 16_000):
        sys.exit(f"{sys.argv[1]} is not mono with 16 bits at 16 kHz")
    samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15

is_long = len(samples) > processor.feature_extractor.n_samples  # which takes timestamps, to go on from
lengths = {"truncation": False, "padding": "longest"} if is_long else {}
inputs = processor(samples, sampling_rate=16_000, return_tensors="pt", **lengths)
tokens = fast.generate(**inputs, num_beams=5, return_timestamps=is_long)
print(processor.decode(tokens[0], skip_special_tokens=True))
