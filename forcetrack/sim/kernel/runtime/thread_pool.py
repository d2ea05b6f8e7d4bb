"""Share the groups of worlds of one call among XLA's threads."""

import mmap

from forcetrack.sim.kernel.codegen.llvm import Target
from forcetrack.sim.kernel.runtime import xla_ffi
from forcetrack.sim.kernel.runtime.buffer_plan import Plan

WORK_PER_THREAD = 55_000  # [operations] Less than this is done before another thread wakes up.
HUGE = 2**23  # [bytes] Smaller results come from memory that the allocator has used before.


def _enlarge(plan: Plan) -> str:
    """Ask Linux for huge pages under large results, as NumPy does. XLA maps them afresh for each call."""
    ports = plan.rows_out if hasattr(mmap, "MADV_HUGEPAGE") else []
    sizes = [plan.rows * port.size * port.itemsize for port in ports]
    advice = "".join(
        f"""
  {xla_ffi.buffer(f"rows{k}", True, port.index)}
  %address{k} = ptrtoint ptr %rows{k} to i64
  %skew{k} = and i64 %address{k}, {mmap.PAGESIZE - 1}
  %page{k} = sub i64 %address{k}, %skew{k}
  %bytes{k} = mul i64 %worlds, {size}
  %length{k} = add i64 %bytes{k}, %skew{k}
  call i32 @madvise(i64 %page{k}, i64 %length{k}, i32 {mmap.MADV_HUGEPAGE})"""
        for k, (port, size) in enumerate(zip(ports, sizes, strict=True))
    )
    return f"""
declare i32 @madvise(i64, i64, i32)
define internal void @enlarge(ptr %frame, i64 %worlds) #0 {{
  %large = icmp ugt i64 %worlds, {HUGE // max(sum(sizes), 1)}
  br i1 %large, label %advise, label %return
advise:{advice}
  br label %return
return:
  ret void
}}"""


def execute(plan: Plan, target: Target) -> str:
    """`@execute`, around `@share` and `@group`. Threads claim groups from a job until none is left.

    The caller works too, and waits only for groups that were claimed, so a busy pool cannot block
    it. A helper that wakes late finds no group and touches nothing but the job, which the last
    thread to leave frees.

    Each page of a workspace is touched first: a masked load from a page that is not yet mapped takes
    hundreds of cycles, and does not map it.
    """
    lanes, space = target.lanes, -(-plan.slots * target.stride // 64) * 64 + 64
    results = [*plan.outputs, *plan.rows_out]
    members = "\n  ".join(
        f"%job.{name} = getelementptr i64, ptr %job, i64 {index}"
        for index, name in enumerate(["claimed", "done", "users", "worlds", "frame", "failed"])
    )
    counts = "\n  ".join(
        f"{xla_ffi.buffer(f'result{k}', True, port.index)}\n"
        f"%worlds{k + 1} = call i64 @llvm.umax.i64(i64 %worlds{k}, i64 %result{k}.rows)"
        for k, port in enumerate(results)
    )
    return f"""
declare ptr @aligned_alloc(i64, i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @sched_yield()
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)

{_enlarge(plan)}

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
  br i1 %failed, label %fail, label %touch
fail:
  store i64 1, ptr %job.failed
  br label %claimed
touch:
  %offset = phi i64 [0, %allocate], [%further, %touch]
  %page = getelementptr i8, ptr %space, i64 %offset
  %further = add i64 %offset, {mmap.PAGESIZE}
  %within = icmp ult i64 %further, {space}
  store volatile i8 0, ptr %page
  br i1 %within, label %touch, label %share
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
  %worlds = add i64 %worlds{len(results)}, 0
  %job = call ptr @calloc(i64 6, i64 8)
  %no.job = icmp eq ptr %job, null
  br i1 %no.job, label %fail, label %plan
plan:
  {members}
  store i64 1, ptr %job.users
  store i64 %worlds, ptr %job.worlds
  store ptr %frame, ptr %job.frame
  call void @enlarge(ptr %frame, i64 %worlds)
  %useful = udiv i64 %worlds, {lanes * -(-WORK_PER_THREAD // max(plan.operations, 1))}
  %shared = icmp ugt i64 %useful, 1
  br i1 %shared, label %ask, label %work
ask:
  {xla_ffi.field("context", "frame", "CallFrame.ctx")}
  store i64 1, ptr %threads.at
  {xla_ffi.api("no.pool", "ThreadPool_NumThreads", "%context", "%threads.at")}
  %threads = load i64, ptr %threads.at
  %wanted = call i64 @llvm.umin.i64(i64 %threads, i64 %useful)
  br label %count
count:
  %started = phi i64 [1, %ask], [%next, %start]
  %another = icmp ult i64 %started, %wanted
  br i1 %another, label %start, label %work
start:
  atomicrmw add ptr %job.users, i64 1 monotonic
  {xla_ffi.api("refused", "ThreadPool_Schedule", "%context", "@help", "%job")}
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
