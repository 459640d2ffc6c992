# Julia's output, handed to Python line by line while a call lasts, so that it reaches a notebook's cell as it comes.

struct Console <: IO
    show_line::Any  # a Python function
    line::IOBuffer
    thread::Int     # Only this one may call Python.
    fallback::IO
    stderr::RawFD   # a copy of the process's own
end

Base.isopen(::Console) = true
Base.iswritable(::Console) = true

function Base.write(console::Console, byte::UInt8)
    Threads.threadid() == console.thread || return write(console.fallback, byte)
    write(console.line, byte)
    byte == UInt8('\n') && finish_line(console)
    return 1
end

function finish_line(console::Console)
    position(console.line) > 0 && console.show_line(map(c -> isvalid(c) ? c : '?', String(take!(console.line))))
    return nothing
end

# Upstream silences stderr while it makes a data loader, and then restores `stdout` in its place. That ends here.
function (::typeof(redirect_stderr))(console::Console)
    Libc.dup(console.stderr, RawFD(2))
    setglobal!(Base, :stderr, last(CONSOLES))
    return console
end

const CONSOLES = Console[]  # For stderr, the innermost call's last.

"Call the function `name` of this package, with its output going to `show_out` and `show_error`."
function shown(show_out, show_error, descriptor::Int, name::String, @nospecialize(arguments...))
    before = stdout, stderr
    out = Console(show_out, IOBuffer(), Threads.threadid(), stdout, RawFD(descriptor))
    err = Console(show_error, IOBuffer(), Threads.threadid(), stderr, RawFD(descriptor))
    push!(CONSOLES, err)
    setglobal!(Base, :stdout, out)
    setglobal!(Base, :stderr, err)
    try
        return Logging.with_logger(() -> getglobal(@__MODULE__, Symbol(name))(arguments...), Logging.ConsoleLogger(err))
    finally
        Libc.dup(RawFD(descriptor), RawFD(2))
        setglobal!(Base, :stdout, before[1])
        setglobal!(Base, :stderr, before[2])
        pop!(CONSOLES)
        foreach(finish_line, (out, err))
    end
end
