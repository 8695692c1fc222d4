import json
import shutil
from itertools import islice, product

import pytest
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer, GemmaTokenizer

from supertok_rl.errors import InputError
from supertok_rl.policy.decode_only import check_stock_tokenizer, write_tokenizer
from supertok_rl.vocab.api import Supertokens
from supertok_rl.vocab.tokenizer import load_tokenizer

# The two long words are each one pre-token, which Llama 3 looks up whole.
PHRASES = [" Let me", "So the", " 20°C", " × Ö", "x² + y²", ".\n\nWait,", " , so", "Zzyzxquux", " Zzyzxquux"]
PROMPT = "So. Let me see. Let mean be 3. So there: 20°C × Ö\nZzyzxquux Zzyzxquux ĠLetĠme \ue000Zzyzxquux"


def extend_tokenizer(source, folder, phrases=PHRASES):
    folder.mkdir()
    table = Supertokens.from_phrases(phrases, source)
    write_tokenizer(folder, str(source), load_tokenizer(source), table)
    check_stock_tokenizer(folder, str(source), table)
    return table


@pytest.fixture(params=["smollm", "qwen3", "qwen3 as Qwen2Tokenizer", "r1-distill-llama"])
def source(request, tmp_path):
    if request.param == "smollm":
        return request.getfixturevalue("smollm")
    folder = request.getfixturevalue("shared_data") / "tokenizers" / request.param.split()[0]
    if " as " not in request.param:
        return folder
    copy = tmp_path / "source"
    copy.mkdir()
    shutil.copyfile(folder / "tokenizer.json", copy / "tokenizer.json")
    settings = json.loads((folder / "tokenizer_config.json").read_text()) | {"tokenizer_class": "Qwen2Tokenizer"}
    (copy / "tokenizer_config.json").write_text(json.dumps(settings))
    return copy


def test_supertokens_decode_and_nothing_else_changes_through_save_and_load(source, tmp_path):
    table = extend_tokenizer(source, tmp_path / "first")
    base = AutoTokenizer.from_pretrained(source)
    AutoTokenizer.from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "second")
    stock = AutoTokenizer.from_pretrained(tmp_path / "second")

    assert type(stock) is type(base)
    assert (table.first_id, len(stock)) == (len(base), len(base) + len(PHRASES))
    assert stock.get_added_vocab() == base.get_added_vocab()
    assert stock.eos_token_id == base.eos_token_id
    assert stock.encode(PROMPT) == base.encode(PROMPT)
    chat = [{"role": "user", "content": PROMPT}]
    assert stock.apply_chat_template(chat) == base.apply_chat_template(chat)

    new_ids = list(range(len(base), len(stock)))
    assert [stock.decode([token_id], skip_special_tokens=True) for token_id in new_ids] == PHRASES
    stream = DecodeStream(skip_special_tokens=True)  # how vLLM decodes
    assert [stream.step(stock.backend_tokenizer, token_id) for token_id in new_ids] == PHRASES
    for text, merges in (("So. Let me see", True), (" Let mean be 3", False)):
        merged = table.merge(base.encode(text, add_special_tokens=False))
        assert (table.first_id in merged) == merges
        assert stock.decode(merged) == text

    ours = load_tokenizer(tmp_path / "first")
    assert ours.supertokens == table
    assert ours.decode([new_ids[0], len(stock) + 5]) == " Let me"  # a padding row's id spells nothing


def test_a_sentencepiece_tokenizer_with_byte_fallback(tmp_path):
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abc", "▁a"]
    base = GemmaTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, merges=[("▁", "a")])
    base.save_pretrained(tmp_path / "base")
    table = extend_tokenizer(tmp_path / "base", tmp_path / "out", [" a b", "c°"])
    stock = AutoTokenizer.from_pretrained(tmp_path / "out")
    ids = stock.encode("c a bc°", add_special_tokens=False)
    assert ids == base.encode("c a bc°", add_special_tokens=False)
    assert len(table.merge(ids)) == 3
    assert stock.decode(table.merge(ids)) == "c a bc°"


def test_a_large_table_adds_nothing_that_loading_or_encoding_must_search(smollm, tmp_path):
    """Added tokens are what makes a tokenizer slow, and the benchmark times it."""
    words = [token_id for token_id, word in enumerate(load_tokenizer(smollm).token_bytes) if word[1:].isalpha()]
    spaced = [token_id for token_id in words if load_tokenizer(smollm).token_bytes[token_id].startswith(b" ")][:64]
    extend_tokenizer(smollm, tmp_path / "out", list(islice(product(spaced, spaced), 4000)))
    before = json.loads(load_tokenizer(smollm).backend.to_str())
    after = json.loads(Tokenizer.from_file(str(tmp_path / "out" / "tokenizer.json")).to_str())
    assert len(after["model"].pop("vocab")) == len(before["model"].pop("vocab")) + 4000
    assert after == before


def test_a_class_that_cannot_hold_a_supertoken_is_refused(bases, tmp_path):
    tokenizer = load_tokenizer(bases["untied"])
    respelling = [*tokenizer.encode("Wa"), *tokenizer.encode("it")]  # spells the existing token "Wait"
    with pytest.raises(InputError, match=r"Qwen2Tokenizer, cannot hold supertoken 0 \('Wait'\)"):
        extend_tokenizer(bases["untied"], tmp_path / "out", [respelling])
