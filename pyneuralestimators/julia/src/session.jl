# The module in which the user's Julia source runs, and a record of what has run there.

function workspace()
    supply_missing_import()
    space = Module(:Workspace)
    Core.eval(space, :(using NeuralEstimators, Flux))
    for (name, value) in pairs((; mean, logmean, NormalisedConv))
        Core.eval(space, :($name = $value))
    end
    return space
end

"Upstream's constructors log advice that does not apply to the engine."
quietly(f) = Logging.with_logger(f, Logging.ConsoleLogger(stderr, Logging.Warn))

const Names = Set{Symbol}

struct Statement
    text::String
    assigns::Names  # the name that it gives a wholly new value, if any
    changes::Names
    reads::Names
    calls_for::Names  # the global names in its functions, which are looked up whenever those run
end

"`expression` has just run in `space`."
function Statement(space::Module, text::AbstractString, @nospecialize(expression))
    assigns = Meta.isexpr(expression, :(=)) && expression.args[1] isa Symbol
    right = assigns ? expression.args[2] : expression
    macros = filter(name -> startswith(string(name), '@'), symbols(right))
    reads = union!(global_names(space, right), macros)
    imports = Meta.isexpr(expression, (:using, :import))
    changes = imports ? Names([:using]) : changed(space, expression)
    assigned = assigns ? Names([expression.args[1]]) : Names()
    return Statement(strip(text), assigned, changes, reads, in_functions(space, right) ∩ reads)
end

function symbols(@nospecialize(x), found::Names = Names())
    x isa Symbol && push!(found, x)
    x isa GlobalRef && push!(found, x.name)
    x isa Core.ReturnNode && isdefined(x, :val) && symbols(x.val, found)
    x isa Core.GotoIfNot && symbols(x.cond, found)
    x isa Core.CodeInfo && foreach(line -> symbols(line, found), x.code)
    x isa Expr && foreach(part -> symbols(part, found), x.args)
    return found
end

is_signature(@nospecialize(x)) = Meta.isexpr(x, :call) || (Meta.isexpr(x, (:where, :(::))) && is_signature(x.args[1]))
is_method(x::Expr) = x.head == :function || (x.head == :(=) && is_signature(x.args[1]))

"Lowering removes the names that are local."
global_names(space::Module, @nospecialize(x)) = symbols(x) ∩ symbols(Meta.lower(space, x))

function in_functions(space::Module, @nospecialize(x))
    x isa Expr || return Names()
    (x.head in (:->, :generator) || is_method(x)) && return global_names(space, x)
    return mapreduce(part -> in_functions(space, part), union!, x.args; init = Names())
end

"Whether `name` was given its value in `space`, and not imported."
owns(space::Module, name::Symbol) = Base.invokelatest(() -> isdefined(space, name) && which(space, name) === space)
global_value(space::Module, name::Symbol) = Base.invokelatest(getglobal, space, name)

"The variable in `a`, `a[i].b` or `A{T} <: B`, or those of a tuple."
leading(@nospecialize(x)) = x isa Expr && x.head != :tuple && !isempty(x.args) ? leading(x.args[1]) : symbols(x)

"The names whose values a statement may change. A method belongs to its function, and to the user's types that it takes."
function changed(space::Module, @nospecialize(x))
    x isa Expr || return Names()
    if is_method(x)
        return filter(name -> owns(space, name) && global_value(space, name) isa Base.Callable, symbols(x.args[1]))
    end
    x.head == :macro && return Names([Symbol('@', only(leading(x.args[1])))])
    x.head == :struct && return leading(x.args[2])
    (x.head == :abstract || endswith(string(x.head), '=')) && return leading(x.args[1])
    inner = mapreduce(part -> changed(space, part), union!, x.args; init = Names())
    if x.head == :macrocall || (x.head == :call && endswith(string(x.args[1]), '!'))  # These may change their arguments.
        for part in x.args[2:end]
            (part isa Symbol || Meta.isexpr(part, (:., :ref))) && union!(inner, leading(part))
        end
    end
    return inner
end

const SESSION = Ref{Module}()
const STATEMENTS = Statement[]

session() = isassigned(SESSION) ? SESSION[] : (SESSION[] = workspace())

"Run `source` in the session and return its value. What ran before an error is on record too."
function run_in_session(source::String)
    value, position = nothing, 1
    while position <= ncodeunits(source)
        expression, next = Meta.parse(source, position; raise = false)
        text = source[position:prevind(source, next)]
        lines_above = count('\n', source[1:prevind(source, position)])
        result = include_string(session(), "\n"^lines_above * text, "juliaeval")
        if !isnothing(expression)  # It is more than a comment.
            value = result
            push!(STATEMENTS, Statement(session(), text, expression))
        end
        position = next
    end
    return value
end

"A loss is what its source means now. It is not put on record, as no network depends on it."
loss_from(source::String) = include_string(session(), source, "loss")

"""
`source`, which is the last `count` of `statements`, after the earlier ones that it depends on. Also the global names
that the functions in all of those look up.
"""
function standalone(statements::Vector{Statement}, source::String, count::Int)
    called_for = Names()
    while true
        # A function sees the last value of a name, so finding one can make a statement that followed it necessary.
        needed, found, texts = copy(called_for), copy(called_for), [source]
        for (i, statement) in enumerate(reverse(statements))
            if i > count
                :using in statement.changes || !isdisjoint(statement.changes, needed) || continue
                pushfirst!(texts, statement.text)
            end
            union!(setdiff!(needed, statement.assigns), statement.reads)
            union!(found, statement.calls_for)
        end
        found == called_for && return join(texts, "\n"), called_for
        called_for = found
    end
end
