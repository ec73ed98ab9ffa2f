# Sourced by the testbed's scripts. When all is up to date nothing here starts a process, so the
# scripts are quick and a profiler that follows children sees none of theirs.

case ${BASH_SOURCE[0]} in
/*) testbed=${BASH_SOURCE[0]%/*} ;;
*) testbed=$PWD/${BASH_SOURCE[0]%/*} ;;
esac
testbed_deps=${LATCHPROF_DEPS:-$testbed/../.deps}
[[ $testbed_deps == /* ]] || testbed_deps=$PWD/$testbed_deps
testbed_target=$testbed/../target/testbed
testbed_driver=$testbed_target/release/libtestbed_driver.so

die() {
    echo "testbed: $*" >&2
    exit 125
}

# Runs a step of preparation, away from the caller's input, output and preloaded libraries.
aside() {
    LD_PRELOAD='' "$@" </dev/null >&2
}

# Whether the file $1 exists and none of the others is newer.
is_fresh() {
    local source
    [[ -e $1 ]] || return 1
    for source in "${@:2}"; do
        [[ ! $source -nt $1 ]] || return 1
    done
}

need() {
    local name
    for name; do
        if ! is_fresh "$testbed_deps/$name/.complete" "$testbed"/../scripts/deps/*.py; then
            aside "$testbed/../scripts/fetch" "$@" || die "could not fetch $*"
            return
        fi
    done
}

need_driver() {
    local crate=$testbed/driver stamp=$testbed_target/built
    if [[ -e $testbed_driver ]] && is_fresh "$stamp" "$crate"/Cargo.* "$crate"/src/{,*/,*/*/}*.{rs,txt}; then
        return
    fi
    aside cargo build --quiet --release --locked \
        --manifest-path "$crate/Cargo.toml" --target-dir "$testbed_target" ||
        die "could not build the driver"
    : >"$stamp"
}
