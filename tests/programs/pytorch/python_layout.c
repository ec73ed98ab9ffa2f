// Prints the offsets of crates/agent/src/pytorch/python_layout.rs from one CPython's headers.

#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define OFFSET(type, field) printf(#field "=%zu\n", offsetof(type, field))

int main(void) {
#if PY_MINOR_VERSION >= 13
  OFFSET(PyThreadState, current_frame);
  OFFSET(_PyInterpreterFrame, f_executable);
  OFFSET(_PyInterpreterFrame, instr_ptr);
#elif PY_MINOR_VERSION >= 11
  OFFSET(PyThreadState, cframe);
  OFFSET(_PyCFrame, current_frame);
  OFFSET(_PyInterpreterFrame, f_code);
  OFFSET(_PyInterpreterFrame, prev_instr);
#else
  OFFSET(PyThreadState, frame);
  OFFSET(PyFrameObject, f_back);
  OFFSET(PyFrameObject, f_code);
  OFFSET(PyFrameObject, f_lasti);
#endif
#if PY_MINOR_VERSION >= 11
  OFFSET(_PyInterpreterFrame, previous);
  OFFSET(_PyInterpreterFrame, owner);
  OFFSET(PyCodeObject, co_code_adaptive);
  OFFSET(PyCodeObject, _co_firsttraceable);
#endif
#if PY_MINOR_VERSION >= 10
  OFFSET(PyCodeObject, co_linetable);
#else
  OFFSET(PyCodeObject, co_lnotab);
#endif
  OFFSET(PyCodeObject, co_filename);
  OFFSET(PyCodeObject, co_name);
  OFFSET(PyCodeObject, co_firstlineno);
  printf("ascii=%zu\ncompact=%zu\n", sizeof(PyASCIIObject), sizeof(PyCompactUnicodeObject));
}
