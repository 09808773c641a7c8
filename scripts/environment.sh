# Sourced by the other scripts, from the repository's root.
#
# PYTHON   the interpreter to start from (default: python3)
# TORCH    the torch to install (default: the release that the tests run on)

# enter FOLDER PIP_ARGUMENT...: activate the virtual environment in FOLDER, and install these with
# torch. That is skipped while nothing that the build reads has changed.
enter() {
    local folder=$1 stamp
    shift
    [ -x "$folder/bin/python" ] || "${PYTHON:-python3}" -m venv "$folder"
    . "$folder/bin/activate"
    # Compiling all of torch's modules takes pip over a minute. Python compiles the ones in use.
    unset PYTHONDONTWRITEBYTECODE
    set -- "${TORCH:-torch==2.13.0}" "$@"
    stamp=$({ echo "$* ${TORCH_CUDA_ARCH_LIST-}"; find csrc -type f -exec cat {} +; cat setup.py pyproject.toml; } | cksum)
    if [ "$stamp" != "$(cat "$folder/stamp" 2>/dev/null)" ] || ! ls sanain_fast/*.so &>/dev/null; then
        echo "Installing into $folder and building the kernels. This takes a few minutes, once." >&2
        python -m pip install --quiet --no-compile "$@"
        echo "$stamp" >"$folder/stamp"
    fi
}

# escnn's own requirements take a Fortran compiler. It runs without that one. e2cnn needs
# nothing more.
enter_with_test_tools() {
    export SANAIN_REQUIRE_NATIVE=1
    export TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST-7.5+PTX} # which every later GPU runs too
    enter .venv-test --editable ".[test]"
    python -m pip install --quiet --no-deps escnn==1.0.11 e2cnn==0.2.3
}

# enter_copy FOLDER: copy the sources and tests there and change to it, so that another build can be
# made while the usual one stays. The files keep their times, so only what has changed is compiled.
enter_copy() {
    mkdir -p "$1"
    rm -rf "${1:?}"/{csrc,kernels,sanain_fast,tests}
    cp -pr csrc kernels sanain_fast tests LICENSE README.md pyproject.toml setup.py "$1"
    cd "$1"
    rm -f sanain_fast/*.so
}
