#include "go_asm.h"
#include "textflag.h"

#define SIG_SETMASK 2
#define SYS_rt_sigprocmask 14
#define SYS_clone 56
#define SYS_exit 60

// func vfork(flags uintptr, pid *int32, steps *step, mask *uint64) int
//
// The child shares the parent's stack, and never touches it.
TEXT ·vfork(SB), NOSPLIT|NOFRAME, $0-40
	MOVQ $SIG_SETMASK, DI
	MOVQ mask+24(FP), SI
	MOVQ SI, DX
	MOVQ $8, R10
	MOVQ $SYS_rt_sigprocmask, AX
	SYSCALL
	MOVQ AX, ret+32(FP)
	TESTQ AX, AX
	JNZ  done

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
	MOVQ AX, ret+32(FP)

	MOVQ $SIG_SETMASK, DI
	MOVQ mask+24(FP), SI
	XORQ DX, DX
	MOVQ $8, R10
	MOVQ $SYS_rt_sigprocmask, AX
	SYSCALL

done:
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
