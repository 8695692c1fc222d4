"""The real families' tokenizer files, as we and as transformers read them."""

import json
import shutil

import pytest
from support.miniatures import FAMILIES
from transformers import AutoTokenizer

from supertok_rl import Reward
from supertok_rl.errors import InputError
from supertok_rl.policy.decode_only import check_stock_tokenizer, write_tokenizer
from supertok_rl.vocab.api import Supertokens
from supertok_rl.vocab.stock import load_mended, misreading
from supertok_rl.vocab.tokenizer import load_tokenizer

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is 12 + 30? नमस्ते"}]
MISREAD = {"r1-llama": "decodes ids to other text", "qwen3.5": "encodes text to other ids"}


def extended_tokenizer(source, folder):
    table = Supertokens.from_phrases([" Let me check", "Wait, that"], source)
    folder.mkdir()
    shutil.copy(source / "config.json", folder)
    write_tokenizer(folder, str(source), load_tokenizer(source), table)
    check_stock_tokenizer(folder, str(source), table)
    return folder


def change(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("family", FAMILIES)
def test_only_what_transformers_misreads_is_mended(family, miniature):
    folder = miniature(family)
    ours, stock, mended = load_tokenizer(folder), AutoTokenizer.from_pretrained(folder), load_mended(folder)
    assert (misreading(stock, ours) or "").startswith(MISREAD.get(family, ""))
    assert (type(mended) is type(stock)) == (family not in MISREAD)
    assert mended.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"] == ours.chat_prompt_ids(CHAT)
    assert (len(mended), mended.eos_token_id, mended.pad_token_id) == (len(ours), ours.eos_id, ours.pad_id)
    assert load_tokenizer(mended).fingerprint == ours.fingerprint


@pytest.mark.parametrize("family", FAMILIES)
def test_stock_transformers_reads_an_extended_tokenizer_rightly_and_saves_it_so(family, miniature, tmp_path):
    base, folder = load_tokenizer(miniature(family)), extended_tokenizer(miniature(family), tmp_path / "extended")
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    stock = AutoTokenizer.from_pretrained(folder)
    assert stock.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"] == base.chat_prompt_ids(CHAT)
    assert stock.decode([len(base), *base.encode(" that again")]) == " Let me check that again"
    assert (load_tokenizer(folder).fingerprint, load_tokenizer(folder).eos_ids) == (base.fingerprint, base.eos_ids)


def test_a_wrongly_rebuilt_tokenizer_is_refused_live_and_saved(miniature, tmp_path):
    broken = AutoTokenizer.from_pretrained(miniature("r1-llama"))
    broken.save_pretrained(tmp_path)
    for tokenizer in (broken, tmp_path):
        with pytest.raises(InputError, match=r"drops every space.*PreTrainedTokenizerFast.*VERL_USE_EXTERNAL_MODULES"):
            Reward(tokenizer)


def test_a_class_that_the_architecture_forces_cannot_be_mended(miniature, tmp_path):
    """For `qwen2`, transformers ignores the class that the files name, and Qwen's adds an `unk_token` of its own."""
    source = shutil.copytree(miniature("r1-qwen"), tmp_path / "source")
    settings = json.loads((source / "tokenizer_config.json").read_text())
    del settings["unk_token"]
    (source / "tokenizer_config.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match=r"gains tokens that its files lack \(<\|endoftext\|>\)"):
        extended_tokenizer(source, tmp_path / "refused")
    change(source / "tokenizer_config.json", unk_token=None)
    extended_tokenizer(source, tmp_path / "as advised")


@pytest.mark.parametrize("added", [{"pad_token": "<late>"}, {"extra_special_tokens": ["<late>"]}])
def test_a_token_added_after_extension_is_named(added, miniature, tmp_path):
    folder = extended_tokenizer(miniature("r1-llama"), tmp_path / "extended")
    stock = AutoTokenizer.from_pretrained(folder)
    stock.add_special_tokens(added)
    stock.save_pretrained(folder)
    for tokenizer in (stock, folder):
        with pytest.raises(InputError, match="got the token <late> after its supertokens"):
            load_tokenizer(tokenizer)


def test_a_table_for_a_smaller_vocabulary_is_not_taken_for_an_extension(miniature, tmp_path):
    folder = shutil.copytree(miniature("r1-qwen"), tmp_path / "model")
    Supertokens.from_phrases([" Let me"], miniature("r1-llama")).save(folder)
    with pytest.raises(InputError, match="was not mined for"):
        load_tokenizer(folder)


def test_a_model_without_generation_settings_ends_where_its_config_says(miniature):
    tokenizer = load_tokenizer(miniature("qwen3.5"))
    assert {tokenizer.decode([token_id]) for token_id in tokenizer.eos_ids} == {"<|im_end|>", "<|endoftext|>"}


@pytest.mark.parametrize(("family", "real"), [("qwen3", "qwen3"), ("r1-llama", "r1-distill-llama")])
def test_the_miniatures_match_the_real_files(family, real, miniature, shared_data):
    small, whole = load_tokenizer(miniature(family)), load_tokenizer(shared_data / "tokenizers" / real)
    for part in ("normalizer", "decoder"):
        assert small.pipeline[part] == whole.pipeline[part]
    assert small.pipeline["pre_tokenizer"] == whole.pipeline["pre_tokenizer"]
    assert small.backend.model.ignore_merges == whole.backend.model.ignore_merges
    assert small.chat_template == whole.chat_template

    def added(tokenizer):
        by_id = sorted((token_id, text) for text, token_id in tokenizer.added_tokens.items())
        return [(text, token_id in tokenizer.special_ids) for token_id, text in by_id]

    assert added(small) == added(whole)[: len(small.added_tokens)]
    assert small.decode([small.eos_id, small.pad_id]) == whole.decode([whole.eos_id, whole.pad_id])


def test_the_whole_vocabulary_of_r1_distill_llama_is_mended(miniature, shared_data, tmp_path):
    source = shutil.copytree(miniature("r1-llama"), tmp_path / "source")
    shutil.copyfile(shared_data / "tokenizers/r1-distill-llama/tokenizer.json", source / "tokenizer.json")
    assert AutoTokenizer.from_pretrained(source).encode("What is it?") != load_mended(source).encode("What is it?")
    assert load_mended(source).encode("What is it?") == [128000, 3923, 374, 433, 30]
    extended_tokenizer(source, tmp_path / "extended")
