"""The driver around a kernel on the CPU: worlds go into lanes, and groups of lanes onto threads."""

from collections.abc import Sequence

from forcetrack.sim.kernel import ffi
from forcetrack.sim.kernel.lower import Lowered, Port

WORK_PER_THREAD = 55_000  # [operations] Less than this is done before another thread wakes up.


def module(lowered: Lowered) -> str:
    """The whole kernel as LLVM IR, with `@handler` as its entry."""
    sizes = {port.itemsize for port in (*lowered.inputs, *lowered.outputs)}
    movers = [_mover(lowered, size, inward) for size in sorted(sizes) for inward in (True, False)]
    failure = ffi.failure("forcetrack: out of memory for the kernel's workspace")
    parts = [lowered.text, *movers, _transfers(lowered), _threads(lowered), ffi.handler(), failure]
    return "\n".join([*parts, "attributes #0 = { nounwind }"])


def _mover(lowered: Lowered, itemsize: int, inward: bool) -> str:
    """Transpose between rows of a buffer and slots, one square tile at a time.

    Masks keep every access inside its row. Lanes past the last world repeat that world.
    """
    name = f"@{'load' if inward else 'store'}{itemsize}"
    opening = f"define internal void {name}(ptr %data, i64 %last.row, i64 %size, ptr %slots) #0 {{ entry:"
    if lowered.stride == itemsize:  # The slots of a single world are its row.
        ends = "ptr %slots, ptr %data" if inward else "ptr %data, ptr %slots"
        return (
            f"{opening} %bytes = mul i64 %size, {itemsize} call ptr @memcpy({ends}, i64 %bytes) ret void }}"
        )
    lanes, kind = lowered.lanes, f"i{8 * itemsize}"
    vector, mask, suffix = f"<{lanes} x {kind}>", f"<{lanes} x i1>", f"v{lanes}{kind}.p0"
    counting = ", ".join(f"i64 {lane}" for lane in range(lanes))
    lines = [
        f"{opening} br label %tile tile:",
        "%start = phi i64 [0, %entry], [%next, %tile] %left = sub i64 %size, %start",
        "%last.column = sub i64 %left, 1",
        f"%left.one = insertelement <{lanes} x i64> poison, i64 %left, i32 0",
        f"%left.all = shufflevector <{lanes} x i64> %left.one, <{lanes} x i64> poison, <{lanes} x i32> zeroinitializer",
        f"%mask = icmp ult <{lanes} x i64> <{counting}>, %left.all",
        f"%corner = getelementptr {kind}, ptr %data, i64 %start",
        f"%first.slot = getelementptr [{lowered.stride} x i8], ptr %slots, i64 %start",
    ]

    def row(k: int) -> str:
        return (
            f"%r{k} = call i64 @llvm.umin.i64(i64 {k}, i64 %last.row) %o{k} = mul i64 %r{k}, %size "
            f"%row{k} = getelementptr {kind}, ptr %corner, i64 %o{k} "
        )

    def slot(k: int) -> str:
        return (
            f"%c{k} = call i64 @llvm.umin.i64(i64 {k}, i64 %last.column) "
            f"%slot{k} = getelementptr [{lowered.stride} x i8], ptr %first.slot, i64 %c{k} "
        )

    for k in range(lanes):
        masked = f"call {vector} @llvm.masked.load.{suffix}(ptr %row{k}, i32 {itemsize}, {mask} %mask, {vector} zeroinitializer)"
        lines.append(
            row(k) + f"%t0.{k} = {masked}" if inward else slot(k) + f"%t0.{k} = load {vector}, ptr %slot{k}"
        )
    stages, half = lanes.bit_length() - 1, lanes // 2
    for stage in range(stages):  # Interleaving the two halves log2(lanes) times transposes.
        for k in range(lanes):
            picks = ", ".join(f"i32 {k % 2 * half + i // 2 + i % 2 * lanes}" for i in range(lanes))
            lines.append(
                f"%t{stage + 1}.{k} = shufflevector {vector} %t{stage}.{k // 2}, "
                f"{vector} %t{stage}.{k // 2 + half}, <{lanes} x i32> <{picks}>"
            )
    for k in reversed(range(lanes)):  # Backward, so that the true last row or column is left.
        value = f"{vector} %t{stages}.{k}"
        masked = f"call void @llvm.masked.store.{suffix}({value}, ptr %row{k}, i32 {itemsize}, {mask} %mask)"
        lines.append(slot(k) + f"store {value}, ptr %slot{k}" if inward else row(k) + masked)
    lines.append(
        f"%next = add i64 %start, {lanes} %more = icmp ult i64 %next, %size "
        "br i1 %more, label %tile, label %done done: ret void }"
    )
    lines.append(
        f"declare {vector} @llvm.masked.load.{suffix}(ptr, i32, {mask}, {vector})"
        if inward
        else f"declare void @llvm.masked.store.{suffix}({vector}, ptr, i32, {mask})"
    )
    return "\n".join(lines)


def _transfers(lowered: Lowered) -> str:
    """`@share` fills a new workspace with what all worlds share; `@group` runs one group of worlds."""

    def each(ports: Sequence[Port], is_result: bool, shared: bool) -> str:
        verb, lines = "store" if is_result else "load", []
        for port in ports:
            name, place = f"{verb}{port.index}", port.slot * lowered.stride
            first, last = ("0", "0") if shared else ("%first", "%last")
            wanted = "eq" if shared else "ugt"
            lines.append(f"""
  {ffi.buffer(name, is_result, port.index)}
  %{name}.slots = getelementptr i8, ptr %space, i64 {place}
  %{name}.wanted = icmp {wanted} i64 %{name}.rows, {0 if is_result else 1}
  br i1 %{name}.wanted, label %{name}.move, label %{name}.done
{name}.move:
  %{name}.data = getelementptr [{port.size * port.itemsize} x i8], ptr %{name}, i64 {first}
  call void @{verb}{port.itemsize}(ptr %{name}.data, i64 {last}, i64 {port.size}, ptr %{name}.slots)
  br label %{name}.done
{name}.done:""")
        return "".join(lines)

    return f"""
define internal void @share(ptr %frame, ptr %space) #0 {{
  call void @prepare(ptr %space)
  {each(lowered.inputs, False, True)}
  ret void
}}
define internal void @group(ptr %frame, ptr %space, i64 %first, i64 %last) #0 {{
  {each(lowered.inputs, False, False)}
  call void @body(ptr %space)
  {each(lowered.outputs, True, False)}
  ret void
}}
"""


def _threads(lowered: Lowered) -> str:
    """Threads claim groups from a job until none is left.

    The caller works too, and waits only for groups that were claimed, so a busy pool cannot block
    it. A helper that wakes late finds no group and touches nothing but the job, which the last
    thread to leave frees.
    """
    lanes, space = lowered.lanes, -(-lowered.slots * lowered.stride // 64) * 64 + 64
    members = "\n  ".join(
        f"%job.{name} = getelementptr i64, ptr %job, i64 {index}"
        for index, name in enumerate(["claimed", "done", "users", "worlds", "frame", "failed"])
    )
    counts = "\n  ".join(
        f"{ffi.buffer(f'result{k}', True, port.index)}\n"
        f"%worlds{k + 1} = call i64 @llvm.umax.i64(i64 %worlds{k}, i64 %result{k}.rows)"
        for k, port in enumerate(lowered.outputs)
    )
    return f"""
declare ptr @aligned_alloc(i64, i64)
declare ptr @calloc(i64, i64)
declare ptr @memcpy(ptr, ptr, i64)
declare void @free(ptr)
declare i32 @sched_yield()
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)

define internal void @work(ptr %job) #0 {{
entry:
  {members}
  %worlds = load i64, ptr %job.worlds
  %frame = load ptr, ptr %job.frame
  %opening = atomicrmw add ptr %job.claimed, i64 {lanes} monotonic
  %any = icmp ult i64 %opening, %worlds
  br i1 %any, label %allocate, label %return
allocate:
  %space = call ptr @aligned_alloc(i64 64, i64 {space})
  %failed = icmp eq ptr %space, null
  br i1 %failed, label %fail, label %share
fail:
  store i64 1, ptr %job.failed
  br label %claimed
share:
  call void @share(ptr %frame, ptr %space)
  br label %claimed
claimed:
  %first = phi i64 [%opening, %fail], [%opening, %share], [%following, %finished]
  br i1 %failed, label %finished, label %run
run:
  %left = sub i64 %worlds, %first
  %last = sub i64 %left, 1
  call void @group(ptr %frame, ptr %space, i64 %first, i64 %last)
  br label %finished
finished:
  atomicrmw add ptr %job.done, i64 {lanes} release
  %following = atomicrmw add ptr %job.claimed, i64 {lanes} monotonic
  %more = icmp ult i64 %following, %worlds
  br i1 %more, label %claimed, label %release
release:
  call void @free(ptr %space)
  br label %return
return:
  ret void
}}

define internal void @leave(ptr %job) #0 {{
  {members}
  %users = atomicrmw sub ptr %job.users, i64 1 acq_rel
  %alone = icmp eq i64 %users, 1
  br i1 %alone, label %free, label %return
free:
  call void @free(ptr %job)
  br label %return
return:
  ret void
}}

define internal void @help(ptr %job) #0 {{
  call void @work(ptr %job)
  call void @leave(ptr %job)
  ret void
}}

define internal ptr @execute(ptr %frame) #0 {{
entry:
  %arguments = alloca [5 x ptr]
  %threads.at = alloca i64
  %worlds0 = add i64 0, 0
  {counts}
  %worlds = add i64 %worlds{len(lowered.outputs)}, 0
  %job = call ptr @calloc(i64 6, i64 8)
  %no.job = icmp eq ptr %job, null
  br i1 %no.job, label %fail, label %plan
plan:
  {members}
  store i64 1, ptr %job.users
  store i64 %worlds, ptr %job.worlds
  store ptr %frame, ptr %job.frame
  %useful = udiv i64 %worlds, {lanes * -(-WORK_PER_THREAD // max(lowered.operations, 1))}
  %shared = icmp ugt i64 %useful, 1
  br i1 %shared, label %ask, label %work
ask:
  {ffi.field("context", "frame", "CallFrame.ctx")}
  store i64 1, ptr %threads.at
  {ffi.api("no.pool", "ThreadPool_NumThreads", "%context", "%threads.at")}
  %threads = load i64, ptr %threads.at
  %wanted = call i64 @llvm.umin.i64(i64 %threads, i64 %useful)
  br label %count
count:
  %started = phi i64 [1, %ask], [%next, %start]
  %another = icmp ult i64 %started, %wanted
  br i1 %another, label %start, label %work
start:
  atomicrmw add ptr %job.users, i64 1 monotonic
  {ffi.api("refused", "ThreadPool_Schedule", "%context", "@help", "%job")}
  %next = add i64 %started, 1
  br label %count
work:
  call void @work(ptr %job)
  br label %wait
wait:
  %done = load atomic i64, ptr %job.done acquire, align 8
  %waiting = icmp ult i64 %done, %worlds
  br i1 %waiting, label %yield, label %finish
yield:
  call i32 @sched_yield()
  br label %wait
finish:
  %failures = load i64, ptr %job.failed
  call void @leave(ptr %job)
  %fine = icmp eq i64 %failures, 0
  br i1 %fine, label %return, label %fail
fail:
  %error = call ptr @fail(ptr %frame)
  ret ptr %error
return:
  ret ptr null
}}
"""
