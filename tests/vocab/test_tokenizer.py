import json
import pickle
import subprocess
import sys
from functools import cache
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.prose import prose_traces, save_tokenizer, train_tokenizer
from tokenizers import Tokenizer, decoders, models

from supertok_rl import Reward, read_traces
from supertok_rl.errors import InputError
from supertok_rl.traces.record import Trace
from supertok_rl.traces.thinking import opening_style
from supertok_rl.vocab import bulk
from supertok_rl.vocab.api import Supertokens
from supertok_rl.vocab.sources import EXTENDED_KEY
from supertok_rl.vocab.tokenizer import load_tokenizer

FAMILIES = ("qwen", "gpt2", "sentencepiece", "unigram")
PIECES = (*" \n\t\r.,'s19a\x00\x85\xa0\u3000中😀", "  ", " the", "e\u0301", "Wait", "<think>", "</think>", "<|end|>")
texts = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)
CHAT = [{"role": "user", "content": "What is 2 × 3?"}]

trained = cache(train_tokenizer)


@pytest.mark.parametrize("family", FAMILIES)
@given(text=texts)
def test_both_encoders_give_the_ids_of_tokenizers(family, text):
    if family == "unigram":  # it has no token for the unknown
        text = "".join(character for character in text if character in " \n.,s19athe")
    expected = trained(family).encode(text).ids
    tokenizer = load_tokenizer(trained(family))
    assert tokenizer.encode(text) == tokenizer.bulk_encode(text).tolist() == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_token_bytes_spell_the_text(family):
    tokenizer, text = load_tokenizer(trained(family)), "So the angle is 90° × √2.\n\nWait"
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.token_bytes.join(tokenizer.encode(text)).decode().lstrip() == text


def test_bulk_encoding_is_exact_after_its_memory_fills(monkeypatch):
    monkeypatch.setattr(bulk, "_REMEMBERED_BYTES", 2000)
    reference = train_tokenizer("qwen")
    tokenizer = load_tokenizer(reference)
    for trace in prose_traces(30):
        assert tokenizer.bulk_encode(trace.response).tolist() == reference.encode(trace.response).ids
    assert "backend" not in vars(tokenizer)


def test_a_million_spaces_encode():
    tokenizer, text = load_tokenizer(trained("qwen")), " " * 1_100_000 + "a"
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_unknown_ids_decode_to_nothing():
    tokenizer = load_tokenizer(trained("qwen"))
    assert tokenizer.decode([-100, -1, *tokenizer.encode("ok"), len(tokenizer), 10**9]) == "ok"


def test_stored_ids_may_keep_an_end_token_that_the_text_lacks():
    tokenizer = load_tokenizer(trained("qwen"))
    ids = tokenizer.encode("So the total is 3.<|end|>")
    assert tokenizer.trace_ids(Trace("So the total is 3.", token_ids=ids)) == ids
    with pytest.raises(InputError, match=r"a\.jsonl, row 7: its token_ids do not decode.*'3\.' where it has '4\.'"):
        tokenizer.trace_ids(Trace("So the total is 4.", token_ids=ids, origin="a.jsonl, row 7"))


def test_a_folder_is_cached_until_it_changes(tmp_path):
    first = load_tokenizer(save_tokenizer(tmp_path))
    assert load_tokenizer(tmp_path) is first
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [5, 6]}')
    assert load_tokenizer(tmp_path).eos_ids == {5, 6, first.eos_id}


def test_it_pickles_after_use(tmp_path):
    tokenizer, text = load_tokenizer(save_tokenizer(tmp_path)), "So the total. " * 200
    ids = tokenizer.encode(text) + tokenizer.encode("So")
    copy = pickle.loads(pickle.dumps(tokenizer))
    assert copy.encode(text) + copy.encode("So") == ids


@pytest.mark.parametrize(("ending", "opens"), [("<think>\n", True), ("", False), ("<think>\n\n</think>\n\n", False)])
def test_the_template_says_whether_thinking_is_open(tmp_path, ending, opens):
    template = "{{ messages[0].content }}{{ eos_token }}{% if add_generation_prompt %}" + ending + "{% endif %}"
    tokenizer = load_tokenizer(save_tokenizer(tmp_path, chat_template=template))
    assert (opening_style(tokenizer.sample_prompt) is not None) is opens
    assert tokenizer.decode(tokenizer.chat_prompt_ids(CHAT)) == f"What is 2 × 3?<|end|>{ending}"


def test_loading_imports_nothing_heavy(tmp_path):
    code = (
        "import sys, supertok_rl.vocab.tokenizer as t; t.load_tokenizer(sys.argv[1]).encode('a'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, save_tokenizer(tmp_path)], text=True).split()
    assert not {"torch", "transformers", "numba", "huggingface_hub"} & set(loaded)


def test_what_is_no_usable_tokenizer_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"Found no tokenizer\.json"):
        load_tokenizer(tmp_path / "absent")
    (tmp_path / "tokenizer.json").write_text('{"model": {"voc')
    with pytest.raises(InputError, match="holds no usable"):
        load_tokenizer(tmp_path)
    word_pieces = Tokenizer(models.WordPiece({"a": 0}))
    word_pieces.decoder = decoders.WordPiece()
    with pytest.raises(InputError, match="neither a byte-level nor"):
        load_tokenizer(word_pieces)
    with pytest.raises(InputError, match="Cannot use a int"):
        load_tokenizer(3)


@pytest.fixture
def extended(tmp_path):
    base = load_tokenizer(save_tokenizer(tmp_path / "base"))
    table = Supertokens.from_phrases([" let me check", "90° and"], base)
    folder = save_tokenizer(tmp_path / "extended", **{EXTENDED_KEY: table.first_id})
    definition = json.loads((folder / "tokenizer.json").read_bytes())
    spelled = ["".join(map(base.backend.id_to_token, entry.ids)) for entry in table]
    definition["model"]["vocab"] |= base.added_tokens | {text: len(base) + index for index, text in enumerate(spelled)}
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    table.save(folder)
    return base, folder


def test_an_extended_tokenizers_table_is_the_one_that_users_load(extended):
    _, folder = extended
    table = load_tokenizer(folder).supertokens
    assert table == Supertokens.load(folder, tokenizer=str(folder))
    assert Reward(folder, table).tokenizer.supertokens == table


def test_an_extended_tokenizer_decodes_supertokens_and_encodes_as_its_base(extended):
    base, folder = extended
    tokenizer, text = load_tokenizer(folder), "So let me check 90° and</think>"
    assert (tokenizer.fingerprint, tokenizer.base_size, len(tokenizer)) == (base.fingerprint, len(base), len(base) + 2)
    assert tokenizer.decode([len(base), len(base) + 1]) == " let me check90° and"
    assert tokenizer.encode(text) == tokenizer.bulk_encode(text).tolist() == base.encode(text)


def test_an_extended_tokenizer_needs_its_own_table(extended):
    base, folder = extended
    Supertokens.from_phrases(["90° and", " let me check"], base).save(folder)
    with pytest.raises(InputError, match="is not the table that"):
        load_tokenizer(folder)
    (folder / "supertokens.json").unlink()
    with pytest.raises(InputError, match=r"supertokens\.json is missing"):
        load_tokenizer(folder)


def test_a_table_beside_a_base_tokenizer_does_not_extend_it(tmp_path):
    Supertokens.from_phrases([" let me check"], save_tokenizer(tmp_path)).save(tmp_path)
    assert load_tokenizer(tmp_path).supertokens is None


def assert_agrees_with(reference, name, samples):
    for tokenizer in (load_tokenizer(name), load_tokenizer(reference)):
        assert (len(tokenizer), tokenizer.eos_id) == (len(reference), reference.eos_token_id)
        assert tokenizer.fingerprint == load_tokenizer(name).fingerprint
        prompt = reference.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
        assert tokenizer.chat_prompt_ids(CHAT) == prompt
        for text in [*samples, "".join(PIECES), "a   12\n\n3"]:
            ids = reference.encode(text, add_special_tokens=False)
            assert tokenizer.encode(text) == tokenizer.bulk_encode(text).tolist() == ids
            assert tokenizer.decode(ids) == reference.decode(ids)


def test_a_hub_model_gives_the_ids_of_transformers(smollm):
    from transformers import AutoTokenizer

    assert_agrees_with(AutoTokenizer.from_pretrained(smollm), smollm, [prose_traces(1)[0].response])


@pytest.mark.parametrize(("name", "kind"), [("qwen3", "Qwen2Tokenizer"), ("r1-distill-llama", "AutoTokenizer")])
def test_real_tokenizers_give_the_ids_of_transformers(shared_data, name, kind):
    import transformers

    folder = shared_data / "tokenizers" / name
    samples = [trace.response for trace in islice(read_traces(shared_data / "traces" / "r1-math.jsonl.gz"), 5)]
    assert_agrees_with(getattr(transformers, kind).from_pretrained(folder), folder, samples)
