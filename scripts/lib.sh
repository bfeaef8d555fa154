# Shared by the other scripts. Whatever they fetch goes under target/tools, never into the system.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=${CARGO_TARGET_DIR:-$PWD/target}/tools

# Puts redis-server and redis-cli on PATH.
need_redis() {
    export PATH=$PATH:$tools/redis/bin
    command -v redis-server >/dev/null && return
    echo "No redis-server on PATH; fetching one into $tools/redis" >&2
    local conda
    if conda=$(command -v micromamba || command -v mamba || command -v conda); then
        "$conda" create --yes --quiet --prefix "$tools/redis" --channel conda-forge redis-server >&2
    elif command -v apt-get >/dev/null; then
        unpack_debian_redis >&2
    else
        echo "Install Redis or micromamba with your package manager (brew install redis), then run this again." >&2
        exit 1
    fi
}

# Unpacks the distribution's Redis and the libraries that it lacks. This needs no root and starts no service.
unpack_debian_redis() {
    local root=$tools/redis program
    local apt=(-qq -o "Dir::State::Lists=$root/lists" -o "Dir::Cache=$root/cache" -o Debug::NoLocking=1
        -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$root"/{lists/partial,cache/archives/partial,bin}
    apt-get "${apt[@]}" update
    apt-get "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends redis-server redis-tools
    find "$root/cache" -name '*.deb' -exec dpkg --extract {} "$root/files" \;
    local libraries=("$root"/files/{usr/,}lib/*-linux-*)
    for program in redis-cli redis-benchmark redis-server; do
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
            "$(IFS=:; echo "${libraries[*]}")" "$root/files/usr/bin/$program" >"$root/bin/$program"
        chmod +x "$root/bin/$program"
    done
}

# Puts a Python environment with the packages of the tests and examples on PATH.
need_python() {
    if ! cmp -s tests/clients/requirements.txt "$tools/python/requirements.txt"; then
        python3 -m venv "$tools/python"
        "$tools/python/bin/pip" install --quiet --disable-pip-version-check -r tests/clients/requirements.txt >&2
        cp tests/clients/requirements.txt "$tools/python/"
    fi
    export PATH=$tools/python/bin:$PATH
}

# Installs the Node.js packages of the tests, which the examples share, and puts their programs on PATH.
need_node() {
    local modules=$PWD/tests/clients/node_modules
    export PATH=$modules/.bin:$PATH
    [[ -e examples/node_modules ]] || ln -sfn "$modules" examples/node_modules
    cmp -s tests/clients/package-lock.json "$modules/.installed" && return
    npm ci --prefix tests/clients --silent --no-audit --no-fund >&2
    cp tests/clients/package-lock.json "$modules/.installed"
}

# Puts Go on PATH.
need_go() {
    export PATH=$PATH:$tools/go/bin
    command -v go >/dev/null && return
    local conda
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "Install Go or micromamba with your package manager, then run this again." >&2
        exit 1
    fi
    echo "No go on PATH; fetching one into $tools/go" >&2
    "$conda" create --yes --quiet --prefix "$tools/go" --channel conda-forge go-nocgo >&2
}

# Builds the comparison's Go and Java applications, and exports their folder. A warning from javac is an error.
need_comparison_apps() {
    local apps=$PWD/tests/clients/comparison/apps java=$tools/comparison/java sources
    export COMPARISON_BUILDS=$tools/comparison
    need_go
    go build -C "$apps/go" -buildvcs=false -o "$COMPARISON_BUILDS/go-app" .

    if ! cmp -s "$apps/java/pom.xml" "$java/pom.xml"; then
        rm -rf "$java"
        mvn --batch-mode --quiet --file "$apps/java/pom.xml" dependency:copy-dependencies \
            -DoutputDirectory="$java/libraries" -DmarkersDirectory="$java/markers" >&2
        cp "$apps/java/pom.xml" "$java/"
    fi
    sources=$(cat "$apps"/java/comparison/*.java | cksum)
    [[ -e $java/sources && $(<"$java/sources") == "$sources" ]] && return
    rm -rf "$java/classes"
    javac -Xlint:all -Werror -proc:none --release 17 -cp "$java/libraries/*" -d "$java/classes" \
        "$apps"/java/comparison/*.java
    echo "$sources" >"$java/sources"
}

# Builds keepwarm with a cargo profile, dev or release, and exports its path. BINARY names one to use instead.
need_keepwarm() {
    [[ ${BINARY:-} ]] && return
    cargo build --locked --profile "$1"
    export BINARY=${CARGO_TARGET_DIR:-$PWD/target}/${1/dev/debug}/keepwarm
}
