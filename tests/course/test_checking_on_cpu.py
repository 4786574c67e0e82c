"""Students' kernels on the CPU. The tests that take `device` show that a GPU agrees."""

import html
import re
from types import SimpleNamespace

import numpy as np
import pytest

from nabviz.course.checker import checking, compiling
from nabviz.course.checker.checking import check, check_many
from nabviz.course.checker.cpu import advice, building
from nabviz.course.lessons import Launch
from tests.conftest import need
from tests.course.attempts import EXERCISES, INDEX, RIGHT, edited, mistakes, model, with_body


@pytest.fixture(autouse=True)
def _compiler(request):
    if not request.node.get_closest_marker("gpu"):
        need("c++", building.find_compiler(), "needs a C++ compiler")


def fails(name, source, pattern, **options):
    (verdict,) = check_many([(name, source)], device="cpu", **options)
    assert verdict.passed is False, verdict
    assert re.search(pattern, repr(verdict), re.DOTALL), verdict
    assert "nabviz" not in repr(verdict)
    return verdict


@pytest.mark.parametrize("name", EXERCISES)
def test_right_answers_pass(name, device):
    assert RIGHT[name]
    for verdict in check_many([(name, s) for s in [model(name), *RIGHT[name]]], device=device):
        assert verdict.passed is True, verdict
        assert ("run on the CPU" in verdict.message) == (device == "cpu")


@pytest.mark.parametrize("name", EXERCISES)
def test_typical_mistakes_are_explained(name):
    verdicts = [fails(name, source, pattern) for source, pattern in mistakes(name)]
    assert sum("run on the CPU" in verdict.message for verdict in verdicts) >= 3


#: Expressions in the thread's number `t` in a block of 64, and their values by CUDA's manual.
T = np.arange(64)
LANE, WARP = T % 32, T // 32 * 32
EXPRESSIONS = {
    "__shfl_sync(~0u, t, 35)": WARP + 3,
    "__shfl_sync(~0u, t * 0.5, 1, 8) * 2": T // 8 * 8 + 1,
    "__shfl_up_sync(~0u, t, 2, 16)": np.where(T % 16 < 2, T, T - 2),
    "__shfl_down_sync(~0u, (short)t, 5)": np.where(LANE < 27, T + 5, T),
    "__shfl_xor_sync(~0u, (long long)t << 32, 9) >> 32": T ^ 9,
    "t % 2 ? __shfl_sync(0xaaaaaaaa, t, 1) : -1": np.where(T % 2, WARP + 1, -1),
    "__ballot_sync(~0u, t % 32 < 3 || t == 40)": np.where(WARP, 263, 7),
    "__any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t < 40)": np.where(WARP, 1, 2),
    "__match_any_sync(~0u, t / 4) >> (t % 32 / 4 * 4)": 15,
    "__syncthreads_count(t < 5)": 5,
    "!!__syncthreads_or(t == 63) + 2 * !!__syncthreads_and(t) + 4 * !!__syncthreads_and(1)": 5,
    "(atomicMax(&s[0], t), atomicSub(&s[1], 2), atomicOr(&s[2], 1 << t % 4), 0)": 0,
    "(atomicInc((unsigned*)&s[3], 9), __syncthreads(), s[t % 4])": np.tile([63, -128, 15, 4], 16),
    "__popc(t) + __clz(t) + __ffs(t)": [
        t.bit_count() + 32 - t.bit_length() + (t & -t).bit_length() for t in range(64)
    ],
    "__brev(t) >> 26": [int(f"{t:06b}"[::-1], 2) for t in T],
    "__float2int_rn(t * 0.5f) + __float2int_ru(t * 0.25f)": np.rint(T / 2) + np.ceil(T / 4),
    "__float_as_int(1.0f + t) >> 23": 127 + np.floor(np.log2(1 + T)),
    "min(t, 7) + max(-t, -9) + abs(3 - t)": np.minimum(T, 7) + np.maximum(-T, -9) + abs(3 - T),
    "lroundf(100 * (expf(-t / 9.0f) + __logf(t + 1) + sinf(t) + rsqrtf(t + 1)))": np.rint(
        100 * (np.exp(-T / 9) + np.log(T + 1) + np.sin(T) + (T + 1) ** -0.5)
    ),
    "make_int2(t, 1).x + sizeof(float3) + alignof(float4) + alignof(short2)": T + 12 + 16 + 4,
}


@pytest.fixture
def own_exercise(tmp_path, monkeypatch):
    def make(body, blocks, threads, expected):
        source = f'extern "C" __global__ void own(int* out) {{\n{body}\n}}'
        (tmp_path / "answers.cu").write_text(source)
        expected = np.asarray(expected, np.int32)
        launches = [Launch(blocks, threads, {"out": expected}, out=np.zeros_like(expected))]
        own = SimpleNamespace(name="own", answers=tmp_path / "answers.cu", launches=launches.copy)
        monkeypatch.setattr(checking, "gathered", lambda _: {"own": own})
        return source

    return make


def test_warps_atomics_and_intrinsics_give_cudas_values(own_exercise, device):
    lines = ["int t = threadIdx.x; __shared__ int s[4]; if (t < 4) s[t] = 0; __syncthreads();"]
    lines += [f"out[{64 * row} + t] = {code};" for row, code in enumerate(EXPRESSIONS)]
    values = [np.broadcast_to(each, 64) for each in EXPRESSIONS.values()]
    verdict = check("own", own_exercise("\n".join(lines), 1, 64, values), device=device)
    assert verdict.passed, verdict


def test_a_grid_of_three_dimensions(own_exercise, device):
    body = "".join(f"int {k} = blockIdx.{k} * blockDim.{k} + threadIdx.{k};\n" for k in "xyz")
    body += """int at = (z * gridDim.y * blockDim.y + y) * gridDim.x * blockDim.x + x;
        out[at] = 10000 * z + 100 * y + x + 1000000 * __shfl_sync(~0u, threadIdx.z, 31);"""
    z, y, x = np.indices((4 * 4, 3 * 2, 2 * 8))
    expected = 10000 * z + 100 * y + x + 1000000 * (z % 4 | 1)  # A warp spans two values of z.
    verdict = check("own", own_exercise(body, (2, 3, 4), (8, 2, 4), expected), device=device)
    assert verdict.passed, verdict


def test_cudas_own_compiler_takes_the_right_answers():
    need("nvrtc", compiling.has_nvrtc(), "needs the nvrtc extra")
    expressions = "".join(f"s[0] += {code};" for code in EXPRESSIONS)
    others = [f"__global__ void f(int t, int* s) {{ {expressions} }}"]
    for source in others + [source for sources in RIGHT.values() for source in sources]:
        assert compiling.nvrtc_errors(source) is None


def to_kev(step, before=""):
    right = "kev[i] = gain * adc[i] + offset;"
    return with_body("to_kev", f"{INDEX}\n{step}\nif (i < n) {right}", before)


@pytest.mark.parametrize(
    ("step", "pattern"),
    [
        ("if (i == 7) kev[1LL << 45] = 0;", r"crashed in thread 7 of block 0, near line 4"),
        ("kev[i] = adc[threadIdx.x - 1];", r"read adc\[4294967295\] on line 4.*unsigned"),
        ("((float*)adc)[i] = 0;", r"changed its input: thread 0 of block 0 wrote to adc\[0\]"),
        ("assert(i != 12);", r"failed in thread 2 of block 1.*\nline 4: assert\(i != 12\);$"),
        ("__shared__ float big[20000]; big[0] = 0;", "80,000 bytes of shared memory"),
        ("extern __shared__ int s[]; s[4096 + i] = 0;", r"s\[4096\].*s has 4096 elements"),
        ("__shared__ int k; kev[i] = adc[k];", "no thread had written: thread 0 .* read k "),
        ("__shared__ int k = 0;", "Let one thread set it.*line 4: error"),
        ("if (i == 10) kev[0] += 0.5f;", "Two blocks use the same element"),
        ("kev[i] = *(double*)(adc + 1);", r"cast to a wider type.*line 4 at adc\[1\]"),
        ("if (i < 4) __syncwarp(); __syncthreads();", "It hangs: thread 0 of block 0 waits on"),
        ("__syncwarp(1);", "leaves out thread 1 of block 0"),
        ("# The energy", "comment starts with //.*line 4: error"),
        ("for (int k in range(n)) {}", "In C a loop is written"),
        ("int k = 0", "semicolon.*line [45]: error"),
        ("kev[i / 2.0f] = 0;", "index must be an integer"),
        ("if (i = 3) {}", "never written.*use ==.*The compiler warns:\nline 4: warning"),
        ("if (i >= n); return;", "Look at line 4. A semicolon straight after an if"),
        ("if (0 <= i < n) return;", "Look at line 4. C cannot chain comparisons"),
        ("__syncthreads; return;", "Look at line 4. A call needs its brackets"),
        ("if (i >= n)\n  i = 0;\n  return;", "Look at line 6. Indentation means nothing"),
        ("int k = i // 2;", "// starts a comment. Divide with /"),
        ("for (int k = 8; k; k //= 2) {}", "// starts a comment. Divide with /"),
        ("int k = i  // The index.", "Each statement ends with a semicolon"),
        ("for (int k = 0, k < n, k++) {}", "separated by semicolons"),
        ("if (i < n):\n  i = 0;", "braces replace the colon"),
        ("if (i) {} \nelif (n) {}", '"else if"'),
        ("def twice(x):", "helper function above the kernel"),
        ("float twice(float x) { return 2 * x; }", "helper function above the kernel"),
        ("pull(i);", "cannot call the functions of other cells"),
        ("k = min(i, n);", "A new variable needs its type"),
        ("print(i);", "C prints with printf"),
        ("np.sqrt(gain);", "A kernel has no modules"),
        ("syncthreads();", "two underscores"),
        ("__shared__ float tile[TILE];", "macros of the lesson's sources are not set"),
        ("float4 a = {}, b = a - a;", "float4 has no arithmetic"),
        ("return gain;", "A kernel returns nothing"),
    ],
)
def test_other_faults(step, pattern):
    fails("to_kev", to_kev(step), pattern)


def test_a_helper_needs_its_mark_as_on_a_gpu():
    helper = "float twice(float x) { return 2 * x; }\n"
    fails("to_kev", to_kev("twice(1);", helper), "line 1: error: .*needs __device__")
    assert check("to_kev", to_kev("twice(1);", f"__device__\n{helper}"), device="cpu")


def test_an_endless_loop_is_stopped_and_found():
    spinning = to_kev("if (i == 13)\n  for (int k = 1; k < n; k * 2) {}")
    fails("to_kev", spinning, "after 0.2 s.*thread 3 of block 1 was near line 5", seconds=0.2)
    with_barriers = edited(model("block_sum"), "half > 0", "half >= 0")
    fails("block_sum", with_barriers, "still running.*line [567].*endless loop", seconds=0.2)


def test_a_slow_kernel_is_not_called_wrong():
    source = to_kev("for (int k = 0; k < n; k++) {}")
    (verdict,) = check_many([("to_kev", source)], device="cpu", seconds=0.3)
    assert verdict.passed is None
    assert "too slow to check on the CPU" in verdict.message


def test_an_answer_that_relies_on_the_order_of_threads_fails():
    body = f"""{INDEX} static int count;
        if (i < n && samples[i] > threshold) hits[atomicAdd(&count, 1)] = i;"""
    fails("list_hits", with_body("list_hits", body), "not if they run from last to first")


def test_a_thread_may_wait_for_a_later_thread(device):
    step = """__shared__ int flag; if (!threadIdx.x) flag = 0; __syncthreads();
        if (threadIdx.x == blockDim.x - 1) atomicExch(&flag, 1);
        if (!threadIdx.x) while (!atomicAdd(&flag, 0)) {}"""
    assert check("to_kev", to_kev(step), device=device)


def test_an_early_return_before_a_barrier_passes_with_a_remark():
    verdict = check("to_kev", to_kev("if (i >= n) return;\n__syncthreads();"), device="cpu")
    assert verdict.passed
    assert "Some threads end before the __syncthreads() on line 5" in verdict.message


def test_a_right_kernel_is_told_of_a_wrong_letter_in_printf():
    verdict = check("to_kev", to_kev('if (!i) printf("%d", gain);'), device="cpu")
    assert verdict.passed
    assert "Look at line 4. In printf, %d needs an int" in verdict.message


def test_right_indentation_draws_no_warning():
    wrapped = "if (a)\n  b = 1 +\n  c;\nif (a)\n  if (b) c = 1;\n  else c = 2;\nd = 3;"
    for source in [wrapped, *map(model, EXERCISES), *(s for each in RIGHT.values() for s in each)]:
        assert not advice.misleading_indentation(source), source


def test_a_stride_that_repeats_work_passes_with_a_remark():
    source = edited(model("slope"), "gridDim.x * blockDim.x", "blockDim.x")
    verdict = check("slope", source, device="cpu")
    assert verdict.passed
    assert "more than one thread wrote dx[10] and 89 more elements" in verdict.message


def test_printf_is_shown_as_text_and_cut_short():
    verdict = check("to_kev", to_kev(r'printf("<b>return; %d of %d\n", i, n);'), device="cpu")
    assert verdict.verbatim.startswith("Launch 1 printed:\n<b>return; 0 of 50\n<b>return; 1 of")
    assert "&lt;b&gt;return; 49 of 50" in verdict._repr_html_()
    flood = check("to_kev", to_kev(r'for (int k = 0; k < 9; k++) printf("%9d", k);'), device="cpu")
    assert flood.passed
    assert len(flood.verbatim) < 2200
    assert "The rest is left out" in flood.verbatim


def cells(verdict):
    found = re.findall(r'<span title="([^"]*)"[^>]*>([^<]*)<', verdict._repr_html_())
    return {html.unescape(tip): text for tip, text in found}


def test_the_picture_shows_who_wrote_what_and_marks_what_is_wrong():
    drawn = cells(check("to_kev", model("to_kev"), device="cpu"))
    assert list(drawn.values()) == [str(t) for t in range(10)] * 5
    assert list(drawn)[23].startswith("kev[23]: written by thread 3 of block 2")

    source = edited(model("to_kev"), "kev[i]", "if (i != 5) kev[i + (i == 49)]")
    drawn = cells(check("to_kev", source, device="cpu"))
    marked = [tip for tip, text in drawn.items() if "✗" in text]
    assert [tip.partition(";")[0] for tip in marked] == [
        "kev[5]: not written",
        "kev[49]: not written",
        "kev[50]: written by thread 9 of block 4",
    ]


def test_the_picture_counts_the_writes_past_the_end_that_it_has_no_room_for():
    verdict = check("to_kev", edited(model("to_kev"), "if (i < n)", ""), device="cpu")
    assert "This shows 20 of the 28 places" in verdict._repr_html_()  # 128 threads, 100 elements


def test_the_picture_of_a_long_array_shows_its_first_wrong_element():
    source = edited(model("to_kev"), "+ offset", "+ offset + 9 * (i == 77777)")
    drawn = cells(check("to_kev", source, device="cpu"))
    assert len(drawn) == 160
    assert [tip[:10] for tip, text in drawn.items() if "✗" in text] == ["kev[77777]"]


def test_the_picture_of_a_right_kernel_shows_the_point_of_the_exercise():
    batch = cells(check("one_batch", model("one_batch"), device="cpu"))
    assert any(tip.startswith("out[299]: not written") for tip in batch)
    assert any(tip.startswith("out[300]: written by thread 0 of block 0") for tip in batch)
    strides = check("slope", model("slope"), device="cpu")
    assert list(cells(strides))[50].startswith("dx[50]: written by thread 0 of block 0")
    assert "repeats work" not in strides.message


def test_what_only_a_gpu_has_is_not_called_wrong():
    for source in to_kev('asm("membar.gl;");'), to_kev("", "#include <cooperative_groups.h>\n"):
        verdict = check("to_kev", source, device="cpu")
        assert verdict.passed is None
        assert "runs only on a GPU" in verdict.message


def test_cudas_own_compiler_has_the_last_word():
    need("nvrtc", compiling.has_nvrtc(), "needs the nvrtc extra")
    verdict = check("to_kev", to_kev("__byte_perm(1, 2, 3);"), device="cpu")
    assert verdict.passed is None
    assert "__byte_perm" in verdict.verbatim


def test_with_no_compiler_one_line_says_what_to_type(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CXX", "false")
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    verdict = check("to_kev", model("to_kev"), device="cpu")
    assert (verdict.passed, bool(verdict)) == (None, False)
    command = r"run `(sudo apt install g\+\+|xcode-select --install|conda install .*)`"
    assert re.fullmatch(rf"to_kev: not run\. .*needs a C\+\+ compiler.*{command}.*", repr(verdict))
    assert re.search(command, checking.state_on_the_cpu())


def test_the_runtime_is_compiled_once(monkeypatch):
    assert checking.state_on_the_cpu().startswith("they run, with /")
    commands, call = [], building._call
    monkeypatch.setattr(building, "_call", lambda *c, **k: commands.extend(c) or call(*c, **k))
    assert check("to_kev", model("to_kev"), device="cpu")
    assert commands
    assert not [word for word in commands if str(word).endswith("runtime.cpp")]
