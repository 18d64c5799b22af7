# shellcheck shell=bash
# The hosts, and the words in which the steps are written.
#
#     client 10.1.0.1 --- p1 [ weir.service ] p2 --- 10.1.0.2 server, which echoes on TCP port 7

POLICY=/etc/weir/weir.yaml

# host NAME INTERFACE ADDRESS
host() {
    ip netns add "$1"
    ip link add "$2" up type veth peer name eth0 netns "$1"
    ip -n "$1" link set lo up
    ip -n "$1" link set eth0 up
    ip -n "$1" address add "$3" dev eth0
}

make_hosts() {
    host client p1 10.1.0.1/24
    host server p2 10.1.0.2/24
}

on() {
    ip netns exec "$@"
}

not() {
    if "$@"; then return 1; fi
}

eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}

# says TEXT COMMAND…, whatever its exit status.
says() {
    local output
    output=$("${@:2}" 2>&1) || true
    [[ $output == *"$1"* ]]
}

# holds FILTER COMMAND…, of a weir command's JSON.
holds() {
    weir "${@:2}" --json 2>/dev/null | jq --exit-status --null-input "input | $1" >/dev/null
}

property() {
    systemctl show --value --property "$1" "${2:-weir}"
}

has_state() {
    [[ $(property ActiveState "${2:-weir}") == "$1" ]]
}

# echoes [HOST [ADDRESS]], over a new connection.
echoes() {
    [[ $(echo hello | on "${1:-client}" socat -t 5 - "TCP:${2:-10.1.0.2}:7,connect-timeout=2" 2>/dev/null) == hello ]]
}

pings() {
    on "${1:-client}" ping -c 1 -W 1 "${2:-10.1.0.2}" >/dev/null
}

is_taken() {
    [[ -n $(tc filter show dev p1 ingress) ]]
}

install_package() {
    dpkg --install /test/weir.deb >/test/dpkg.log 2>&1 || { cat /test/dpkg.log && false; }
}

# What comes from 10.1.0.11 is inspected, and so stays in the engine.
write_policy() {
    echo forbidden >/etc/weir/words
    cat >$POLICY <<END
version: 1
ports: { office: { interface: p1 }, servers: { interface: p2 } }
inspect: { words: { patterns: words } }
rules:
  - { name: inspected, from: 10.1.0.11, service: tcp/7, inspect: words, action: allow }
  - { name: echo, service: [tcp/7${1:+, $1}], action: allow }
END
}

# start_afresh FLAGS [POLICY]
start_afresh() {
    systemctl stop weir
    weir stop --state-dir /var/lib/weir >/dev/null
    printf 'WEIR_FLAGS="%s"\nWEIR_POLICY=%s\n' "$1" "${2-$POLICY}" >/etc/default/weir
    systemctl start weir
}

declare -A talkers

# talk NAME SOURCE busy|idle: opens a connection that sends random bytes, all the time or only at its start and end.
talk() {
    local file=/test/$1
    rm -f "$file".*
    {
        head --bytes 2M /dev/urandom
        until [[ -e $file.end ]]; do
            [[ $3 == idle ]] || head --bytes 32K /dev/urandom
            sleep 0.05
        done
        head --bytes 1M /dev/urandom
    } | tee "$file.sent" | on client timeout 180 socat -b 4096 -t 60 - "TCP:10.1.0.2:7,bind=$2" >"$file.back" &
    talkers[$1]=$!
    eventually has_echoed "$1" $((2 << 20))
}

has_echoed() {
    [[ -e /test/$1.back ]] && (($(stat --format %s "/test/$1.back") >= $2))
}

# Ends the connections, and compares what came back with what was sent.
finish_talks() {
    for name in "${!talkers[@]}"; do
        touch "/test/$name.end"
        wait "${talkers[$name]}"
        cmp "/test/$name.sent" "/test/$name.back"
        has_echoed "$name" $((3 << 20))
    done
    talkers=()
}
