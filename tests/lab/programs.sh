# Building C programs against the installed library.
# shellcheck shell=bash disable=SC2034 # Scenarios use it.

PREFIX=/opt/nodegate
VALGRIND=(valgrind --quiet --error-exitcode=99 --leak-check=full)

# build SOURCE [FLAGS...]: as a user would, through pkg-config.
build() {
    local flags
    read -ra flags < <(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --cflags --libs nodegate)
    compile "$@" -pthread "${flags[@]}"
}

# build_static SOURCE [FLAGS...]
build_static() {
    local flags
    read -ra flags < <(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --static --libs-only-l nodegate)
    compile "$@" "-I$PREFIX/include" "-L$PREFIX/lib" "${flags[@]/-lnodegate/-l:libnodegate.a}"
    not says libnodegate ldd "$(basename "$1" .c)"
}
