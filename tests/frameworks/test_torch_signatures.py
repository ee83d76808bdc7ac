import pytest
import torch
from support.arrays import explained, signature
from torch._subclasses.fake_tensor import FakeTensorMode

COMPLEX = torch.zeros(2, dtype=torch.complex64)
SQUARE = torch.eye(2)


class Tagged(torch.Tensor):
    pass


def tagged(tag):
    tensor = torch.zeros(2).as_subclass(Tagged)
    tensor.tag = tag
    return tensor


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (torch.zeros(8, 4), torch.ones(8, 4), None),
        (torch.zeros(8, 4), torch.zeros(8, 5), "x: shape (8, 4) -> (8, 5)"),
        (torch.zeros(()), torch.zeros(0), "x: shape () -> (0,)"),
        (SQUARE, SQUARE.half(), "x: dtype torch.float32 -> torch.float16"),
        (SQUARE, SQUARE.T, "x: strides (2, 1) -> (1, 2)"),
        (torch.zeros(1, 2), torch.zeros(2, 1).T, "x: strides (2, 1) -> (1, 1)"),
        (SQUARE, torch.eye(2, requires_grad=True), "x: requires_grad False -> True"),
        (COMPLEX, COMPLEX.conj(), "x: is_conj False -> True"),
        (COMPLEX.imag, COMPLEX.conj().imag, "x: is_neg False -> True"),
        (torch.nn.Parameter(SQUARE), torch.nn.Parameter(SQUARE + 1), None),
        (
            SQUARE,
            torch.nn.Parameter(SQUARE, requires_grad=False),
            "x: Tensor((2, 2), torch.float32) -> Parameter((2, 2), torch.float32)",
        ),
        (tagged(1), tagged(2), "x.__dict__['tag']: 1 -> 2"),
        (torch.Size([1]), torch.Size([2]), "x: (1,) -> (2,)"),
    ],
)
def test_what_counts_of_a_tensor(before, after, expected):
    assert explained(before, after) == expected


def test_a_state_dict_counts_by_its_tensors_and_by_which_are_tied():
    def parameters(size, is_tied=False):
        model = torch.nn.Sequential(*[torch.nn.Linear(size, size, bias=False) for _ in "ab"])
        model[1].weight = model[not is_tied].weight
        return model.state_dict(keep_vars=True)

    assert explained(parameters(2), parameters(2)) is None
    assert explained(parameters(2), parameters(2, True)).endswith("same array as x['0.weight']")


# After a tensor that DLPack cannot describe, the native core reads many by their attributes.
# So the tests of those come last.


def test_the_layout_of_a_sparse_tensor_counts():
    assert explained(SQUARE.to_sparse(), SQUARE.to_sparse_csr()) == (
        "x: layout torch.sparse_coo -> torch.sparse_csr"
    )


@pytest.mark.filterwarnings("ignore")
def test_how_the_memory_of_a_tensor_is_read_counts():
    def variants(x):
        yield from (x.to_sparse(dimensions) for dimensions in (1, 2))
        for block in ((1, 1), (2, 2)):
            yield from (x.to_sparse_bsr(block), x.to_sparse_bsc(block))
        for i in (0, 1):
            yield torch.quantize_per_tensor(x, 1.0 + i, 0, torch.qint8)
            yield torch.quantize_per_channel(x, torch.ones(2), torch.zeros(2).int(), i, torch.qint8)

    one, other = ([signature(t) for t in variants(x)] for x in (SQUARE, torch.ones(2, 2)))
    assert one == other and len(set(one)) == len(one)


@pytest.mark.filterwarnings("ignore")
def test_the_shape_counts_under_jit_trace():
    seen = []
    torch.jit.trace(lambda x: seen.append(signature(x)) or x + 1, SQUARE, check_trace=False)
    assert seen == [signature(SQUARE)]


def test_each_tensor_has_its_own_device():
    assert explained(SQUARE, SQUARE.to("meta")) == (
        "x: device device(type='cpu') -> device(type='meta')"
    )
    cpu, meta = torch.zeros(1), torch.zeros(1, device="meta")
    assert signature(cpu, meta, cpu + 1) != signature(cpu, meta, meta + 1)


def test_tensors_without_storage_have_signatures():
    seen = []
    torch.vmap(lambda row: seen.append(signature(row)) or row)(torch.zeros(3, 2))
    assert seen == [signature(torch.zeros(2))]
    with FakeTensorMode():
        assert signature(torch.zeros(2)) == signature(torch.ones(2)) != signature(torch.ones(3))
