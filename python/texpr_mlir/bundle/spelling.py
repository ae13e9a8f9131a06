"""Spell users' names and text in C and C++, where they must stay names and text. No MLIR."""

import re
from collections.abc import Collection

from texpr_mlir.base.dtypes import DType

_FUNCTION_SUFFIXES = ("init", "input_shapes", "workspace_bytes", "output_shapes", "launch", "fault", "error")
_MAX_TEXT = 500  # Characters. C99 promises string literals of only 4095 bytes.

# C++'s keywords, the object-like macros that its standard headers and compilers commonly define, and our `Error`.
_TAKEN_IN_CPP = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires return short signed sizeof static static_assert static_cast struct switch template this thread_local throw
    true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
    errno stdin stdout stderr linux unix NULL EOF WEOF BUFSIZ NAN INFINITY NDEBUG EDOM ERANGE EINVAL EIO Error
"""

# The headers of ISO C, of POSIX, of the C library's own that others include, and of CUDA.
_SYSTEM_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg stdatomic
    stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype
    aio cpio dirent dlfcn endian fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen libintl monetary mqueue netdb
    nl_types poll pthread pwd regex sched search semaphore spawn strings syslog tar termios ulimit unistd utime utmpx
    wordexp alloca argp byteswap elf err error execinfo features getopt link malloc memory paths syscall ucontext
    unwind values wait cuda cuda_runtime
"""


def hides_a_header(name: str) -> bool:
    return name in _SYSTEM_HEADERS.split()


def identifier(name: str) -> str:
    """
    >>> identifier("größe")
    'gr_u00f6_u00dfe'
    """
    return re.sub(r"[^A-Za-z0-9_]", lambda found: f"_u{ord(found[0]):04x}", name)


def namespace(name: str) -> str:
    """
    >>> [namespace(name) for name in ("matmul", "template", "INT_MAX", "__LINE__")]
    ['matmul', 'template_', 'INT_MAX_', 'fn__LINE__']
    """
    if re.match(r"_[A-Z_]|\d", name):
        return "fn" + identifier(name)
    taken = name in _TAKEN_IN_CPP.split() or re.fullmatch(r"[A-Z0-9_]+_(MAX|MIN)|(TEXPR|M)_[A-Z0-9_]+", name)
    return identifier(name) + ("_" if taken else "")


def typed_function(name: str, siblings: Collection[str]) -> str:
    """`texpr_NAME`, unless that is the status type or a function of another entry point.

    >>> typed_function("squared_error", []), typed_function("squared_error", ["squared"])
    ('texpr_squared_error', 'texpr_squared_error_')
    """
    taken = {"status", *(f"{sibling}_{suffix}" for sibling in siblings for suffix in _FUNCTION_SUFFIXES)}
    return f"texpr_{identifier(name)}" + ("_" if name in taken else "")


def later_function(name: str, siblings: Collection[str], suffix: str) -> str:
    """`tune`, `poll` and `workspace_exact` give way to the typed function of an entry point called `NAME_SUFFIX`."""
    return f"texpr_{identifier(name)}_{suffix}" + ("_" if f"{name}_{suffix}" in siblings else "")


def string(text: str) -> str:
    r"""A string literal. `?` is escaped because of trigraphs.

    >>> print(string('"β" ??/'))
    "\042\316\262\042 \077\077/"
    """
    data = (text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "...").encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'


def comment(text: str) -> str:
    """Text for one line inside a block comment.

    >>> comment("a */ b /*/ c")
    'a * / b / * / c'
    """
    printable = "".join(c if c.isprintable() and c != "\\" else " " for c in text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable)


def scalar_type(dtype: DType) -> str:
    """The C type that holds a value. C has no narrow floats, so those are held as their bits."""
    if dtype in (DType.F32, DType.F64):
        return "float" if dtype is DType.F32 else "double"
    return f"{'' if dtype.is_signed else 'u'}int{dtype.size_bytes * 8}_t"


def element_type(dtype: DType) -> str:
    """What a pointer to a tensor points to: `void` where applications have types of their own."""
    is_narrow_float = dtype.is_float and dtype.bits < 32
    return "void" if is_narrow_float or dtype.bits < 8 else scalar_type(dtype)
