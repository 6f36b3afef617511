"""A FunASR model's config.yaml, which can be megabytes long and slow to parse."""

import json
import shutil
from unittest import mock

import pytest
import yaml

from paraserve.models.published import Published
from paraserve.models.store.lookup import find_model
from support import EXPORTS

ORIGINAL = EXPORTS / "checkpoints/timing"


@pytest.mark.parametrize("tokens", ["in the config", "elsewhere"])
def test_it_is_parsed_once(tmp_path, tokens):
    shutil.copy(ORIGINAL / "model.pt", tmp_path)
    vocabulary = json.loads((ORIGINAL / "tokens.json").read_text("utf-8"))
    config = yaml.safe_load((ORIGINAL / "config.yaml").read_text("utf-8"))
    config["frontend_conf"]["cmvn_file"] = str(ORIGINAL / "am.mvn")
    if tokens == "elsewhere":
        config["tokenizer_conf"] = {"token_list": str(ORIGINAL / "tokens.json")}
    else:
        config["token_list"] = vocabulary
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))

    with mock.patch.object(yaml, "load", wraps=yaml.load) as parse:
        published = Published(find_model(str(tmp_path)))
        assert published.folder.vocabulary == vocabulary
        assert published.weights
        assert published.front_end
    assert parse.call_count == 1
