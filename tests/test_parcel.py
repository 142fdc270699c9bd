"""Users' code reaches a worker, whichever parts of torch it names."""

import pickle

import pytest
import torch

from vael_lib.runs import parcel


@pytest.mark.parametrize("name", ["classes", "ops", "backends.cudnn"])
def test_a_function_may_name_a_module_with_a_class_of_its_own(name):
    known = {"torch": torch}
    exec(f"def look(): return torch.{name}", known)  # as a notebook's cell defines it
    look = pickle.loads(parcel.pack(known["look"]))
    assert look() is known["look"]()
