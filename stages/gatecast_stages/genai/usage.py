"""The script that a package holds."""

from gatecast_stages.stage import Usage

_SCRIPT = '''\
{% set speech = model.workload.takes == "audio" %}
{% if speech %}
"""Transcribes up to 30 s of speech at 16 kHz or more: python usage.py FILE.wav [LANGUAGE]"""
{% else %}
"""Answers a prompt, or continues it if there is no chat template: python usage.py TEXT"""
{% endif %}

{% if not speech %}
import json
{% endif %}
import os
import sys
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
{{ usage.imports }}

folder = Path(__file__).parent / {{ model.path.name | py }}
model = og.Model(str(folder))
tokenizer, params = og.Tokenizer(model), og.GeneratorParams(model)
{% if speech %}
{% if model.signature.outputs[0].shape[-1] >= MULTILINGUAL %}
language = sys.argv[2] if sys.argv[2:] else "en"
prompt = f"<|startoftranscript|><|{language}|><|transcribe|><|notimestamps|>"
{% else %}
prompt = "<|startoftranscript|><|notimestamps|>"
{% endif %}
processor = model.create_multimodal_processor()
generator = og.Generator(model, params)
generator.set_inputs(processor([prompt], audios=og.Audios.open(sys.argv[1])))
{% else %}
if (folder / "chat_template.jinja").exists():
    prompt = tokenizer.apply_chat_template(json.dumps([{"role": "user", "content": sys.argv[1]}]))
    tokens = tokenizer.encode(prompt)
else:
    # The runtime leaves out the token that the model's texts start with, if they have one.
    marks = json.loads((folder / "tokenizer.json").read_bytes()).get("post_processor") or {}
    steps = [step for step in marks.get("processors", [marks]) if step.get("single")]
    first = steps[0]["single"][0].get("SpecialToken") if steps else None
    start = steps[0]["special_tokens"][first["id"]]["ids"] if first else []
    tokens = [*start, *tokenizer.encode(sys.argv[1])]
params.set_search_options(
    max_length=min(len(tokens) + 256, int(params.get_search_options()["max_length"]))
)
generator = og.Generator(model, params)
generator.append_tokens(tokens)
{% endif %}

start = len(generator.get_sequence(0))
while not generator.is_done():
    generator.generate_next_token()
print(tokenizer.decode(generator.get_sequence(0)[start:]).strip())
'''
MULTILINGUAL = 51865
"""A Whisper with so many tokens is told the language and the task. That is OpenAI's own rule."""

USAGE = Usage(
    requirement="onnxruntime-genai",
    imports="import onnxruntime_genai as og",
    run=_SCRIPT.replace("MULTILINGUAL", str(MULTILINGUAL)),
)
