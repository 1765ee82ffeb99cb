-- A Wireshark dissector for the Tamis protocol, and for the files that `tamis record` writes.
--
--   tshark -X lua_script:tamis.lua -r capture.pcap -Y 'tamis.field == "symbol=IBM"'
--
-- To keep it, copy it into the folder that `tshark -G folders` calls "Personal Lua Plugins".

local tamis = Proto("tamis", "Tamis")
local recording = Proto("tamis_recording", "Tamis recording")

local DEFAULT_PORT = 7420
local MAGIC = "TAMIS\r\n"
local PREAMBLE_BYTES, HEADER_BYTES = 8, 8
local MAX_BODY_BYTES = 16 * 1024 * 1024
local SPARSE_FLAG = 0x8000

local EVENT, GAP, REQUEST, REPLY, MARK = 1, 2, 3, 4, 7
local KINDS = { "Event", "Gap", "Request", "Reply", "Link", "Lane", "Mark" }
local FIELD_TYPES = { "bool", "i32", "i64", "u32", "u64", "f64", "decimal", "timestamp", "string", "bytes", "json" }
local SLOT_BYTES = { bool = 1, i32 = 4, u32 = 4 } -- and 8 for the rest
local GAP_REASONS = { "Queue full", "Conflated", "Route", "Reconnect", "Source", "Datagram", "History", "Restart" }
local POLICIES = { [0] = "Drop", "Conflate", "Disconnect", "Block", "Catch up" }
local CODES = {
    "Protocol", "Denied", "Not found", "Conflict", "Bad filter", "Bad event", "Limit", "Timeout", "Slow",
    "Shutdown", "Removed", "Lost", "Storage",
}

-- By tag: the message's name, and then its parts in order. A part that ends in `?` is optional.
local MESSAGES = {
    [REQUEST] = {
        { "Hello", "features", "name", "token?" },
        { "Describe", "request", "type" },
        { "Declare", "request", "schema" },
        { "Advertise", "request", "schema" },
        { "Subscribe", "request", "subscription", "type", "filter", "params" },
        { "Update", "request", "subscription", "filter?", "params" },
        { "Unsubscribe", "request", "subscription" },
        { "SetOnSlow", "request", "policy" },
        { "Sync", "request" },
        { "OpenLane", "request" },
        { "Heartbeat", "taken_bytes", "interval_ms", "wants_reply" },
        { "Follow", "request" },
        { "Read", "request" },
        { "SubscribeAll", "request", "type", "filter", "params" },
        { "Source", "request", "name" },
        { "DurableSync", "request" },
    },
    [REPLY] = {
        { "Welcome", "features", "name", "connection", "max_event_bytes", "max_filter_bytes" },
        { "Type", "type_id", "schema" },
        { "Done", "request" },
        { "Waiting", "request" },
        { "Refused", "request", "code", "cause" },
        { "Active", "subscription" },
        { "Ended", "subscription", "code", "cause" },
        { "Changed", "subscription", "filter", "params" },
        { "Rejected", "nth", "code", "cause" },
        { "Bye", "code", "cause" },
        { "Lane" },
        { "Heartbeat" },
        { "Pass" },
        { "Matched", "subscription", "name", "type" },
        { "Source", "number?", "repeats" },
        { "Stored", "request", "code?" },
    },
    [MARK] = {
        { "At", "epoch", "core", "stream", "token_digest", "source_digest", "number", "arrival", "time_ns", "name" },
        { "Unnumbered" },
        { "Covered" },
        { "Level" },
        { "End" },
        { "Number", "number" },
        { "EmptyUntil", "number" },
        { "Resent", "number" },
        { "Origin", "epoch", "name" },
    },
}

local fields, widths = {}, {}

local function number(name, width, label, names)
    fields[name] = ProtoField["uint" .. 8 * width]("tamis." .. name, label, base.DEC, names)
    widths[name] = width
end

local function text(name, label)
    fields[name] = ProtoField.string("tamis." .. name, label)
end

number("version", 1, "Version")
number("length", 4, "Body length")
number("kind", 1, "Kind", KINDS)
number("type_id", 4, "Type id")
number("features", 8, "Features")
number("request", 4, "Request")
number("subscription", 8, "Subscription")
number("connection", 8, "Connection")
number("max_event_bytes", 4, "Largest event")
number("max_filter_bytes", 4, "Largest filter")
number("policy", 1, "When slow", POLICIES)
number("nth", 8, "Event number")
number("taken_bytes", 8, "Bytes taken")
number("interval_ms", 4, "Promised interval")
number("wants_reply", 1, "Wants a reply")
number("code", 1, "Refusal", CODES)
number("reason", 1, "Reason", GAP_REASONS)
number("count", 8, "Events lost")
number("epoch", 8, "Epoch")
number("core", 1, "Core")
number("stream", 4, "Stream")
number("token_digest", 4, "Digest of the token's name")
number("source_digest", 8, "Digest of the source's name")
number("number", 8, "Number")
number("arrival", 8, "Arrival")
number("time_ns", 8, "Time of arrival")
number("repeats", 8, "Repeats")
text("message", "Message")
text("name", "Name")
text("type", "Type")
text("filter", "Filter")
text("cause", "Cause")
text("definition", "Definition")
text("field", "Field")
tamis.fields = fields

local malformed = ProtoExpert.new("tamis.malformed", "Malformed frame", expert.group.MALFORMED, expert.severity.ERROR)
local lost = ProtoExpert.new("tamis.gap", "Events were lost", expert.group.SEQUENCE, expert.severity.WARN)
tamis.experts = { malformed, lost }

-- The types that have been described, by router and then by id; and the ends that are routers.
local types, routers

function tamis.init()
    types, routers = {}, {}
end

-- A cursor over a frame's body. Reading past its end raises an error.

local Cursor = {}
Cursor.__index = Cursor

function Cursor:take(bytes)
    assert(self.at + bytes <= self.stop, "the frame is cut short")
    self.at = self.at + bytes
    return bytes > 0 and self.tvb(self.at - bytes, bytes) or nil
end

function Cursor:uint(bytes)
    return self:take(bytes):le_uint()
end

-- A string, and its range together with its count.
function Cursor:string()
    local start = self.at
    local range = self:take(self:uint(4))
    return range and range:string(ENC_UTF_8) or "", self.tvb(start, self.at - start)
end

-- Control messages. A part's reader adds it to the tree, and notes in `message` what it found.

local parts = {}

function parts.schema(cursor, tree, message)
    local name, range = cursor:string()
    local schema, at = { name = name }, 2
    local subtree = tree:add(fields.type, range, name)
    for nth = 1, cursor:uint(4) do
        local field_name, field_range = cursor:string()
        local kind = assert(FIELD_TYPES[cursor:uint(1)], "unknown field type")
        local scale = kind == "decimal" and cursor:uint(1) or nil
        local flag_bytes = cursor:uint(1)
        local width = SLOT_BYTES[kind] or 8
        schema[nth] = {
            name = field_name, kind = kind, scale = scale, optional = flag_bytes == 1, at = at + flag_bytes,
            width = width,
        }
        at = at + flag_bytes + width
        local spelled = (flag_bytes == 1 and "optional " or "") .. kind .. (scale and "(" .. scale .. ")" or "")
        subtree:add(fields.definition, field_range, field_name .. ": " .. spelled)
    end
    message.schema, message.type = schema, name
end

function parts.token(cursor, tree)
    local _, range = cursor:string()
    tree:add(range, "Token: not shown")
end

function parts.params(cursor, tree)
    local range = cursor:take(cursor.stop - cursor.at)
    tree:add(range, "Parameters: " .. range:range(0, 4):le_uint())
end

local function read_part(part, cursor, tree, message)
    local name, optional = part:match("^([%w_]+)(%??)$")
    if optional == "?" and cursor:uint(1) == 0 then
        return
    elseif parts[name] then
        parts[name](cursor, tree, message)
    elseif widths[name] then
        local range = cursor:take(widths[name])
        tree:add_le(fields[name], range)
        message[name] = range:le_uint64():tonumber()
    else
        local value, range = cursor:string()
        tree:add(fields[name], range, value)
        message[name] = value
    end
end

local function control(kind, cursor, tree, known)
    local range = cursor:take(1)
    local layout = MESSAGES[kind][range:uint()] or { "Unknown message " .. range:uint() }
    local message = {}
    tree:add(fields.message, range, layout[1])
    for nth = 2, #layout do
        read_part(layout[nth], cursor, tree, message)
    end
    if message.type_id then
        known[message.type_id] = message.schema
    end
    return layout[1] .. (message.type and " " .. message.type or "")
end

-- Events.

local function decimal(units, scale)
    local sign, digits = tostring(units):match("^(-?)(%d+)$")
    digits = string.rep("0", scale + 1 - #digits) .. digits
    return sign .. (scale == 0 and digits or digits:sub(1, -scale - 1) .. "." .. digits:sub(-scale))
end

local function timestamp(nanos)
    local fraction = (nanos % 1000000000):tonumber()
    local seconds = (nanos / 1000000000):tonumber()
    if fraction < 0 then
        seconds, fraction = seconds - 1, fraction + 1000000000
    end
    return os.date("!%Y-%m-%dT%H:%M:%S", seconds) .. string.format(".%09dZ", fraction)
end

-- A field's value as text, and the bytes that hold it.
local function value_of(field, slot, body, heap_at)
    local kind = field.kind
    if kind == "string" or kind == "bytes" or kind == "json" then
        local length = slot:range(4, 4):le_uint()
        if length == 0 then
            return "", slot
        end
        local range = body:range(heap_at + slot:range(0, 4):le_uint(), length)
        return kind ~= "bytes" and range:string(ENC_UTF_8) or range:bytes():tohex(true), range
    end
    return kind == "bool" and tostring(slot:uint() == 1)
        or kind == "f64" and string.format("%.15g", slot:le_float())
        or kind == "decimal" and decimal(slot:le_int64(), field.scale)
        or kind == "timestamp" and timestamp(slot:le_int64())
        or kind == "i32" and tostring(slot:le_int())
        or kind == "i64" and tostring(slot:le_int64())
        or tostring(slot:le_uint64()), slot
end

local function event(schema, body, tree)
    local function show(field, at, heap_at)
        local value, range = value_of(field, body:range(at, field.width), body, heap_at)
        tree:add(fields.field, range, field.name .. "=" .. value):set_text(field.name .. ": " .. value)
    end

    local head = body:range(0, 2):le_uint()
    if head >= SPARSE_FLAG then
        local count = head - SPARSE_FLAG
        for nth = 0, count - 1 do
            local field = assert(schema[body:range(2 + 2 * nth, 2):le_uint() + 1], "unknown field")
            show(field, 2 + 2 * count + 8 * nth, 2 + 10 * count)
        end
        return
    end
    for _, field in ipairs(schema) do
        if field.at < head and (not field.optional or body:range(field.at - 1, 1):uint() == 1) then
            show(field, field.at, head)
        end
    end
end

-- Frames.

-- Adds a frame's body to its tree, and returns a few words about it.
local function body(kind, type_id, cursor, tree, known)
    if kind == MARK and cursor.at == cursor.stop then
        return "Skip " .. type_id:le_uint()
    elseif MESSAGES[kind] then
        return control(kind, cursor, tree, known)
    elseif kind ~= EVENT and kind ~= GAP then
        return KINDS[kind] or "Unknown frame"
    end
    local schema = known[type_id:le_uint()]
    tree:add_le(fields.type_id, type_id)
    if schema then
        tree:add(fields.type, type_id, schema.name):set_generated()
    end
    if kind == GAP then
        read_part("reason", cursor, tree, {})
        read_part("count?", cursor, tree, {})
        tree:add_proto_expert_info(lost)
    elseif schema then
        event(schema, cursor:take(cursor.stop - cursor.at), tree)
    end
    return KINDS[kind] .. " " .. (schema and schema.name or "of type " .. type_id:le_uint())
end

local function frame(tvb, at, bytes, pinfo, root)
    local tree = root:add(tamis, tvb(at, bytes))
    local kind = tvb(at + 4, 1):uint()
    tree:add_le(fields.length, tvb(at, 4))
    tree:add(fields.kind, tvb(at + 4, 1))

    local from, to = tostring(pinfo.src) .. ":" .. pinfo.src_port, tostring(pinfo.dst) .. ":" .. pinfo.dst_port
    routers[from] = routers[from] or kind == REPLY
    local router = routers[from] and from or to
    types[router] = types[router] or {}

    local cursor = setmetatable({ tvb = tvb, at = at + HEADER_BYTES, stop = at + bytes }, Cursor)
    local ok, words = pcall(body, kind, tvb(at + 5, 3), cursor, tree, types[router])
    if not ok then
        tree:add_proto_expert_info(malformed, words)
        words = "Malformed frame"
    end
    tree:append_text(", " .. words)
    return words
end

local function is_preamble(tvb, at)
    return tvb:len() - at >= PREAMBLE_BYTES and tvb:raw(at + 1, #MAGIC) == MAGIC
end

-- Puts what a packet holds in its summary line, with repeats counted.
local function summarize(pinfo, seen)
    local phrases, repeats = {}, 1
    for nth, words in ipairs(seen) do
        if words == seen[nth + 1] then
            repeats = repeats + 1
        else
            phrases[#phrases + 1] = repeats > 1 and words .. " x" .. repeats or words
            repeats = 1
        end
    end
    pinfo.cols.protocol = "Tamis"
    pinfo.cols.info = table.concat(phrases, ", ")
end

function tamis.dissector(tvb, pinfo, root)
    local at, seen = 0, {}
    while at < tvb:len() do
        local left = tvb:len() - at
        local bytes = left >= HEADER_BYTES and HEADER_BYTES + tvb(at, 4):le_uint()
        if is_preamble(tvb, at) then
            root:add(tamis, tvb(at, PREAMBLE_BYTES)):append_text(", Preamble"):add(fields.version, tvb(at, 1))
            seen[#seen + 1], at = "Preamble", at + PREAMBLE_BYTES
        elseif bytes and bytes > MAX_BODY_BYTES then
            root:add(tamis, tvb(at)):add_proto_expert_info(malformed, "No frame begins here")
            seen[#seen + 1], at = "Malformed frame", tvb:len()
        elseif bytes and bytes <= left then
            seen[#seen + 1], at = frame(tvb, at, bytes, pinfo, root), at + bytes
        else
            pinfo.desegment_offset = at
            pinfo.desegment_len = bytes and bytes - left or DESEGMENT_ONE_MORE_SEGMENT
            break
        end
    end
    if #seen > 0 then
        summarize(pinfo, seen)
    end
    return tvb:len()
end

function recording.dissector(tvb, pinfo, root)
    local tree = root:add(recording, tvb(0, 2))
    tree:add(fields.version, tvb(0, 1))
    summarize(pinfo, { "Part of a large event" })
    if tvb(0, 1):uint() ~= 1 then
        summarize(pinfo, { "Recording of a later version" })
    elseif tvb(1, 1):uint() == 0 then
        tamis.dissector:call(tvb(2):tvb(), pinfo, root)
    end
    return tvb:len()
end

DissectorTable.get("tcp.port"):add(DEFAULT_PORT, tamis)

-- On any other port, a connection is known by its first bytes.
tamis:register_heuristic("tcp", function(tvb, pinfo, root)
    if not is_preamble(tvb, 0) then
        return false
    end
    pinfo.conversation = tamis
    tamis.dissector:call(tvb, pinfo, root)
    return true
end)
