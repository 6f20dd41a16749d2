#include "go_asm.h"
#include "textflag.h"

#define SYS_clone 56
#define SYS_exit 60

// func vfork(flags uintptr, pid *int32, steps *step) int
//
// The child shares the parent's stack, and never touches it.
TEXT ·vfork(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ flags+0(FP), DI
	XORQ SI, SI
	MOVQ pid+8(FP), DX
	XORQ R10, R10
	XORQ R8, R8
	MOVQ steps+16(FP), BX
	MOVQ $SYS_clone, AX
	SYSCALL
	TESTQ AX, AX
	JZ   next
	MOVQ AX, ret+24(FP)
	RET

next:
	MOVQ step_trap(BX), AX
	MOVQ step_args+0(BX), DI
	MOVQ step_args+8(BX), SI
	MOVQ step_args+16(BX), DX
	MOVQ step_args+24(BX), R10
	SYSCALL
	MOVQ AX, step_result(BX)
	ADDQ $step__size, BX
	TESTQ AX, AX
	JPL  next

exit:
	MOVQ $127, DI
	MOVQ $SYS_exit, AX
	SYSCALL
	JMP  exit
