# For ./dev: what a build with ASan and UBSan needs at run time.

# Python is not built with ASan, whose library must come first, and must see the C++ library to follow exceptions.
export LD_PRELOAD="$("$CXX" -print-file-name=libasan.so) $("$CXX" -print-file-name=libstdc++.so)"
# Neither Python nor libtorch frees its globals.
export ASAN_OPTIONS=detect_leaks=0:abort_on_error=1 UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
