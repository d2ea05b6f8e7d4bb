"""Move arrays between XLA's buffers, which have a row for each world, and slots, which have a lane."""

from forcetrack.sim.kernel.codegen.llvm import Target

VERBS = ("load", "store", "pack")  # To pack is to load one row as it is.
_PARAMETERS = "ptr %data, i64 %pitch, i64 %last.row, i64 %size, ptr %slots"


def name(itemsize: int, verb: str) -> str:
    return f"forcetrack.{verb}{itemsize}"


def declaration(itemsize: int, verb: str) -> str:
    return f"declare void @{name(itemsize, verb)}({_PARAMETERS})"


def definition(target: Target, itemsize: int, verb: str) -> str:
    """Transpose between rows of a buffer and slots, one square tile at a time.

    Rows lie `%pitch` elements apart, and `%size` of each are moved. Masks keep every access inside those.
    Lanes past the last world repeat that world. A Boolean is a byte in a buffer, and a mask in a slot.
    """
    inward = verb != "store"
    opening = f"define void @{name(itemsize, verb)}({_PARAMETERS}) #0 {{ entry:"
    if verb == "pack" or target.stride == itemsize:  # The slots of a single world are its row.
        ends = "ptr %slots, ptr %data" if inward else "ptr %data, ptr %slots"
        return (
            f"{opening} %bytes = mul i64 %size, {itemsize} call ptr @memcpy({ends}, i64 %bytes) ret void }}"
        )
    lanes, kind = target.lanes, f"i{8 * itemsize}"
    vector, mask, suffix = f"<{lanes} x {kind}>", f"<{lanes} x i1>", f"v{lanes}{kind}.p0"
    wide = f"<{lanes} x i{8 * target.itemsize}>"
    counting = ", ".join(f"i64 {lane}" for lane in range(lanes))
    lines = [
        f"{opening} br label %tile tile:",
        "%start = phi i64 [0, %entry], [%next, %tile] %left = sub i64 %size, %start",
        "%last.column = sub i64 %left, 1",
        f"%left.one = insertelement <{lanes} x i64> poison, i64 %left, i32 0",
        f"%left.all = shufflevector <{lanes} x i64> %left.one, <{lanes} x i64> poison, <{lanes} x i32> zeroinitializer",
        f"%mask = icmp ult <{lanes} x i64> <{counting}>, %left.all",
        f"%corner = getelementptr {kind}, ptr %data, i64 %start",
        f"%first.slot = getelementptr [{target.stride} x i8], ptr %slots, i64 %start",
    ]

    def row(k: int) -> str:
        return (
            f"%r{k} = call i64 @llvm.umin.i64(i64 {k}, i64 %last.row) %o{k} = mul i64 %r{k}, %pitch "
            f"%row{k} = getelementptr {kind}, ptr %corner, i64 %o{k} "
        )

    def slot(k: int) -> str:
        return (
            f"%c{k} = call i64 @llvm.umin.i64(i64 {k}, i64 %last.column) "
            f"%slot{k} = getelementptr [{target.stride} x i8], ptr %first.slot, i64 %c{k} "
        )

    def take(k: int) -> str:
        if itemsize == 1 and target.has_wide_masks:
            loaded = f"%w{k} = load {wide}, ptr %slot{k} %b{k} = icmp slt {wide} %w{k}, zeroinitializer"
            return f"{loaded} %t0.{k} = zext {mask} %b{k} to {vector}"
        if itemsize == 1:
            return f"%b{k} = load {mask}, ptr %slot{k} %t0.{k} = zext {mask} %b{k} to {vector}"
        return f"%t0.{k} = load {vector}, ptr %slot{k}"

    def put(k: int, value: str) -> str:
        if itemsize == 1 and target.has_wide_masks:
            return f"%b{k} = trunc {value} to {mask} %w{k} = sext {mask} %b{k} to {wide} store {wide} %w{k}, ptr %slot{k}"
        if itemsize == 1:
            return f"%b{k} = trunc {value} to {mask} store {mask} %b{k}, ptr %slot{k}"
        return f"store {value}, ptr %slot{k}"

    for k in range(lanes):
        masked = f"call {vector} @llvm.masked.load.{suffix}(ptr %row{k}, i32 {itemsize}, {mask} %mask, {vector} zeroinitializer)"
        lines.append(row(k) + f"%t0.{k} = {masked}" if inward else slot(k) + take(k))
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
        lines.append(slot(k) + put(k, value) if inward else row(k) + masked)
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
