"""`external.TORCH` and data loaders, on each version of PyTorch."""

import contextlib
import functools
import pickle

import pytest
import torch
from support import on_new_thread, torch_work
from support.pools import POOLS
from support.torch_work import default_dtype, scale

import hotscope
from hotscope import external, propagate
from hotscope.external import TORCH

backends = torch.backends
CHANGES = {
    "default_dtype": lambda: torch.set_default_dtype(torch.float64),
    "float32_matmul_precision": lambda: torch.set_float32_matmul_precision("medium"),
    "cuda.matmul.fp32_precision": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "mkldnn.conv.fp32_precision": lambda: setattr(backends.mkldnn.conv, "fp32_precision", "bf16"),
    "generic.all.fp32_precision": lambda: setattr(backends, "fp32_precision", "tf32"),
    "cudnn_allow_tf32": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "cudnn_benchmark": lambda: setattr(backends.cudnn, "benchmark", True),
    "mkldnn_enabled": lambda: setattr(backends.mkldnn, "enabled", False),
    "deterministic_algorithms": lambda: torch.use_deterministic_algorithms(True, warn_only=True),
    "flash_attention": lambda: backends.cuda.enable_flash_sdp(False),
    "cublas_allow_bf16_reduced_precision_reduction": lambda: setattr(
        backends.cuda.matmul, "allow_bf16_reduced_precision_reduction", False
    ),
}


@pytest.fixture(scope="module")
def in_process():
    with POOLS["spawn"]() as run:
        yield run


def digest():
    return hotscope.KeyBuilder(TORCH).key().digest()


def test_the_usual_settings_keep_their_digest():
    torch.set_float32_matmul_precision("highest")
    assert digest() == "3994286e5dab6d7e5d135f13add0b9886d8225210cf4d1b8490ff0b189492014"


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGES)
def test_a_setting_of_the_process_is_keyed_and_reaches_another_which_is_put_back(name, in_process):
    plain, plain_digest = TORCH.get(), digest()
    with torch_work.settings_put_back():
        CHANGES[name]()
        changed, task = TORCH.get(), propagate(torch_work.state, also=[TORCH])
        assert name in dict(changed) and digest() != plain_digest
    assert (in_process(task), in_process(torch_work.state), TORCH.get()) == (changed, plain, plain)


@pytest.mark.slow
def test_a_value_without_a_setting_resets_the_other_processs(in_process):
    in_process(functools.partial(torch.set_default_dtype, torch.float64))
    seen = in_process(propagate(torch.get_default_dtype, also=[TORCH]))
    assert (seen, in_process(torch.get_default_dtype)) == (torch.float32, torch.float64)
    in_process(functools.partial(torch.set_default_dtype, torch.float32))


@pytest.mark.slow
def test_a_precision_that_is_put_back_still_inherits(in_process):
    task = propagate(torch_work.inherited_precision, also=[TORCH])
    assert [in_process(task), in_process(task)] == ["tf32", "tf32"]
    assert in_process(torch_work.state) == TORCH.get()


def test_a_setting_of_the_process_is_never_set_on_a_thread_and_must_be_in_force():
    with default_dtype(torch.float64):
        value, task = TORCH.get(), propagate(torch.get_default_dtype, also=[TORCH])
    with torch.no_grad():
        for use in (task, pickle.loads(pickle.dumps(task)), TORCH.scope(value).__enter__):
            with pytest.raises(RuntimeError, match=r"a different default_dtype.*set it yourself"):
                use()
            assert (torch.get_default_dtype(), torch.is_grad_enabled()) == (torch.float32, False)
    with default_dtype(torch.float64), TORCH.scope(value):
        assert on_new_thread(task) == torch.float64


@pytest.mark.slow
def test_each_step_of_a_generator_in_another_process_has_the_setting(in_process):
    with default_dtype(torch.float64):
        steps = propagate(torch_work.dtypes_of_steps, also=[TORCH])
    assert in_process(functools.partial(torch_work.consume, steps)) == [torch.float64] * 2


@pytest.mark.slow
def test_tasks_that_overlap_in_another_process_share_a_setting_or_are_refused(in_process):
    with default_dtype(torch.float64):
        double = propagate(torch_work.call, also=[TORCH])
    single = propagate(torch_work.call, also=[TORCH])
    both = functools.partial(torch_work.overlap, double)
    assert in_process(functools.partial(both, double)) == (torch.float64, torch.float32)
    with pytest.raises(
        RuntimeError, match=r"a different default_dtype.*worker processes of one thread"
    ):
        in_process(functools.partial(both, single))
    assert [
        in_process(functools.partial(task, torch.get_default_dtype)) for task in (double, single)
    ] == [
        torch.float64,
        torch.float32,
    ]


@pytest.mark.slow
def test_training_gives_the_same_numbers_on_a_thread_and_in_another_process(in_process):
    train, seen = functools.partial(torch_work.train_with_dropout, seed=7), []
    for setting in (
        contextlib.nullcontext(),
        default_dtype(torch.float64),
        torch.autocast("cpu", torch.float16, enabled=False),
    ):
        with setting:
            task = propagate(train, also=external.ALL)
            inline = train() if len(seen) < 2 else on_new_thread(task)
            assert on_new_thread(task) == in_process(task) == inline
            seen.append(inline)
    assert len(set(seen)) == 3 and all(losses[-1] < losses[1] for losses in seen)


@pytest.mark.parametrize("worker", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("has_grad", [False, True])
@pytest.mark.parametrize("is_inference", [False, True])
def test_grad_mode_survives_entering_and_leaving_inference_mode(worker, has_grad, is_inference):
    def modes():
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled()

    with torch.inference_mode(is_inference), torch.set_grad_enabled(has_grad):
        task = propagate(modes, also=[external.TORCH])
    with worker():
        before = modes()
        assert (task(), modes()) == ((has_grad, is_inference), before)


def test_a_task_leaves_no_cast_weight_in_autocasts_cache():
    weight = torch.ones(1, 1, requires_grad=True)
    with torch.autocast("cpu"):
        task = propagate(lambda: (weight @ weight).item(), also=[external.TORCH])
    assert task() == 1
    weight.data += 1
    assert task() == 4


@pytest.mark.parametrize("caller", [contextlib.nullcontext, lambda: torch.autocast("cpu")])
def test_a_loop_under_autocast_learns_as_it_does_with_nothing_carried(caller):
    def losses():
        weight = torch.ones(1, 1, requires_grad=True)
        optimizer, seen = torch.optim.SGD([weight], lr=0.125), []
        for _ in range(3):
            with torch.autocast("cpu"):
                loss = weight @ weight
            optimizer.zero_grad(), loss.backward(), optimizer.step()
            seen.append(loss.item())
        return seen

    with caller():
        task = propagate(losses, also=external.ALL)
    assert on_new_thread(task) == on_new_thread(losses) == [1, 0.5625, 0.31640625]


def load(start_method, dataset=torch_work.Scales, **options):
    return torch.utils.data.DataLoader(
        dataset(), None, num_workers=1, multiprocessing_context=start_method, **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["spawn", "forkserver", "fork"])
def test_a_loaders_workers_adopt_a_snapshot(start_method):
    with scale.scope(3.0):
        loader = load(start_method, worker_init_fn=hotscope.snapshot().adopt)
    assert list(loader) == [3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_a_loaders_workers_miss_a_change_as_they_do_of_a_global(start_method, monkeypatch):
    loader = load(start_method, torch_work.ScalesAndGlobals, persistent_workers=True)
    if start_method == "fork":
        list(loader)
    monkeypatch.setattr(torch_work, "plain", 3.0)
    with scale.scope(3.0):
        assert list(loader) == [[1, 1], [1, 1]]


def test_persistent_workers_keep_their_first_values_until_the_loader_is_made_anew():
    def new_loader():
        return load("fork", worker_init_fn=hotscope.snapshot().adopt, persistent_workers=True)

    loader = new_loader()
    assert list(loader) == [1, 1]
    with scale.scope(3.0):
        assert (list(loader), list(new_loader())) == ([1, 1], [3, 3])
