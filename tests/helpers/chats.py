"""Chat templates in the styles of four families of models, with tiny tokenizers for them."""

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

TEMPLATES = {
    # It adds a default system prompt, trims nothing and has no start token.
    "chatml": (
        "{% if messages[0].role != 'system' %}<|im_start|>system\nIt is so.<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
    "llama3": (
        "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
        "{{ m.content | trim }}<|eot_id|>{% endfor %}{% if add_generation_prompt %}"
        "<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
    ),
    # The system prompt is part of the first question, and the assistant has no header.
    "llama2": (
        "{% set has_system = messages[0].role == 'system' %}"
        "{% for m in messages[has_system | int :] %}{% set text = m.content %}"
        "{% if loop.first and has_system %}"
        "{% set text = '<<SYS>>\n' + messages[0].content + '\n<</SYS>>\n\n' + text %}{% endif %}"
        "{% if m.role == 'user' %}{{ bos_token + '[INST] ' + text.strip() + ' [/INST]' }}"
        "{% else %}{{ ' ' + text.strip() + ' ' + eos_token }}{% endif %}{% endfor %}"
    ),
    "gemma": (
        "{{ bos_token }}{% for m in messages %}"
        "{% if m.role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}"
        "<start_of_turn>{{ 'model' if m.role == 'assistant' else m.role }}\n"
        "{{ m.content | trim }}<end_of_turn>\n{% endfor %}"
        "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
    ),
}
MARKERS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>"]
MARKERS += ["<|eot_id|>", "<start_of_turn>", "<end_of_turn>"]


def chat_tokenizer(style, added="<s> $A"):
    """Llama 2's and Gemma's cut as SentencePiece does. `added` is what a plain text gets."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if style in ("llama2", "gemma"):
        scheme = "first" if style == "llama2" else "never"
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    alphabet = [*pre_tokenizers.ByteLevel.alphabet(), "\n", "\t"]
    trainer = trainers.BpeTrainer(
        special_tokens=MARKERS, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(["It is so. Is it so?", "user", "assistant", "model", "\n\n"], trainer)
    core.post_processor = processors.TemplateProcessing(
        added, special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATES[style]
    )


def chat(*texts, system=None):
    """A user and an assistant in turn."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return [{"role": "system", "content": system}] * (system is not None) + messages
