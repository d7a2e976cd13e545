"""Write down the speech in a WAV file, with Whisper.

    pip install ".[transformers]" scipy
    python examples/transcribe.py SOUND.wav [MODEL]

The first run downloads whisper-tiny (150 MB) from Hugging Face.
"""

import argparse
from typing import Any

import numpy as np
import transformers
from scipy import signal
from scipy.io import wavfile

import relayvm
from relayvm import vm


def read_sound(path: str, rate: int) -> np.ndarray[Any, Any]:
    """One channel at this rate, with a peak of 1."""
    own_rate, samples = wavfile.read(path)
    sound = samples.astype(np.float32).reshape(len(samples), -1).mean(axis=1)
    sound -= sound.mean()
    return np.asarray(signal.resample_poly(sound / (abs(sound).max() or 1), rate, own_rate))


def main() -> None:
    parser = argparse.ArgumentParser(description="Write down the speech in a WAV file.")
    parser.add_argument("sound")
    parser.add_argument("model", nargs="?", default="openai/whisper-tiny")
    args = parser.parse_args()

    extract = transformers.AutoFeatureExtractor.from_pretrained(args.model)
    sound = read_sound(args.sound, extract.sampling_rate)
    exe = vm.compile(relayvm.import_generator(args.model))
    generator = relayvm.Generator(vm.VirtualMachine(exe))
    for start in range(0, len(sound), extract.n_samples):  # Whisper hears 30 seconds at a time.
        part = sound[start : start + extract.n_samples]
        features = extract(part, sampling_rate=extract.sampling_rate).input_features[0]
        for piece in generator.tokenizer.decode_stream(generator.stream(features)):
            print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
