"""Where XLA's foreign function interface keeps what a handler needs, and the IR that reads it.

The offsets follow `xla/ffi/api/c_api.h`, which jaxlib ships; a test compares them with it.
"""

OFFSETS = {
    "CallFrame.extension_start": 8,
    "CallFrame.api": 16,
    "CallFrame.ctx": 24,
    "CallFrame.args.args": 72,
    "CallFrame.rets.rets": 112,
    "Buffer.data": 24,
    "Buffer.dims": 40,
    "Metadata_Extension.extension_base.type": 8,
    "Metadata_Extension.metadata": 24,
    "Metadata.api_version.major_version": 24,
    "Metadata.api_version.minor_version": 28,
    "Metadata.traits": 32,
    "Stream_Get_Args.stream": 24,
    "Api.XLA_FFI_Error_Create": 48,
    "Api.XLA_FFI_Stream_Get": 80,
    "Api.XLA_FFI_ThreadPool_Schedule": 136,
    "Api.XLA_FFI_ThreadPool_NumThreads": 144,
}


def field(name: str, base: str, member: str, kind: str = "ptr") -> str:
    """IR that loads a member of a struct into `%name`."""
    return (
        f"%{name}.at = getelementptr i8, ptr %{base}, i64 {OFFSETS[member]}\n"
        f"%{name} = load {kind}, ptr %{name}.at"
    )


def _set(member: str, number: int) -> str:
    return (
        f"%{member} = getelementptr i8, ptr %metadata, i64 {OFFSETS[member]}\n"
        f"store i32 {number}, ptr %{member}"
    )


def handler(capturable: bool = False) -> str:
    """`@handler` answers XLA's question about its version, and hands any other call to `@execute`.

    Every buffer has rows: one for each world, one that all worlds share, or none. A `capturable`
    handler only launches work on a stream, so XLA may record it in a CUDA graph.
    """
    return f"""
define ptr @handler(ptr %frame) #0 {{
  {field("extension", "frame", "CallFrame.extension_start")}
  %plain = icmp eq ptr %extension, null
  br i1 %plain, label %execute, label %extended
extended:
  {field("type", "extension", "Metadata_Extension.extension_base.type", "i32")}
  %asked = icmp eq i32 %type, 1
  br i1 %asked, label %answer, label %execute
answer:
  {field("metadata", "extension", "Metadata_Extension.metadata")}
  {_set("Metadata.api_version.major_version", 0)}
  {_set("Metadata.api_version.minor_version", 1)}
  {_set("Metadata.traits", int(capturable))}
  ret ptr null
execute:
  %error = call ptr @execute(ptr %frame)
  ret ptr %error
}}

define internal {{ptr, i64}} @buffer(ptr %frame, i64 %list, i64 %index) #0 {{
  %list.at = getelementptr i8, ptr %frame, i64 %list
  %buffers = load ptr, ptr %list.at
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %index
  %buffer = load ptr, ptr %buffer.at
  {field("data", "buffer", "Buffer.data")}
  {field("dims", "buffer", "Buffer.dims")}
  %rows = load i64, ptr %dims
  %half = insertvalue {{ptr, i64}} poison, ptr %data, 0
  %both = insertvalue {{ptr, i64}} %half, i64 %rows, 1
  ret {{ptr, i64}} %both
}}

; Each function of the API takes a struct of its size, an extension, and up to three words.
define internal ptr @api(ptr %frame, i64 %offset, i64 %size, ptr %first, ptr %second, ptr %third, ptr %arguments) #0 {{
  {field("api", "frame", "CallFrame.api")}
  %function.at = getelementptr i8, ptr %api, i64 %offset
  %function = load ptr, ptr %function.at
  store i64 %size, ptr %arguments
  %extension.at = getelementptr ptr, ptr %arguments, i64 1
  store ptr null, ptr %extension.at
  %first.at = getelementptr ptr, ptr %arguments, i64 2
  store ptr %first, ptr %first.at
  %second.at = getelementptr ptr, ptr %arguments, i64 3
  store ptr %second, ptr %second.at
  %third.at = getelementptr ptr, ptr %arguments, i64 4
  store ptr %third, ptr %third.at
  %error = call ptr %function(ptr %arguments)
  ret ptr %error
}}
"""


def api(name: str, function: str, *words: str) -> str:
    """IR that calls XLA, with `%frame` in scope and `%arguments` as five words of scratch."""
    padded = ", ".join(f"ptr {word}" for word in (*words, "null")[:3])
    offset, size = OFFSETS[f"Api.XLA_FFI_{function}"], 16 + 8 * len(words)
    return f"%{name} = call ptr @api(ptr %frame, i64 {offset}, i64 {size}, {padded}, ptr %arguments)"


def buffers(is_result: bool) -> int:
    """Where a frame lists its results or its operands."""
    return OFFSETS["CallFrame.rets.rets" if is_result else "CallFrame.args.args"]


def buffer(name: str, is_result: bool, index: int) -> str:
    """IR that puts an operand's or result's data in `%name`, and its rows in `%name.rows`."""
    return (
        f"%{name}.both = call {{ptr, i64}} @buffer(ptr %frame, i64 {buffers(is_result)}, i64 {index})\n"
        f"%{name} = extractvalue {{ptr, i64}} %{name}.both, 0\n"
        f"%{name}.rows = extractvalue {{ptr, i64}} %{name}.both, 1"
    )


def failure(message: str) -> str:
    """IR for `@fail`, which makes the error that XLA raises in Python."""
    return f"""
@message = private constant [{len(message) + 1} x i8] c"{message}\\00"
define internal ptr @fail(ptr %frame) #0 {{
  %arguments = alloca [5 x ptr]
  {api("error", "Error_Create", "@message", "inttoptr (i64 13 to ptr)")}
  ret ptr %error
}}
"""
