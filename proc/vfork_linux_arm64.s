#include "go_asm.h"
#include "textflag.h"

#define SIG_SETMASK 2
#define SYS_rt_sigprocmask 135
#define SYS_clone 220
#define SYS_exit 93

// func vfork(flags uintptr, pid *int32, steps *step, mask *uint64) int
//
// The child shares the parent's stack, and never touches it.
TEXT ·vfork(SB), NOSPLIT|NOFRAME, $0-40
	MOVD $SIG_SETMASK, R0
	MOVD mask+24(FP), R1
	MOVD R1, R2
	MOVD $8, R3
	MOVD $SYS_rt_sigprocmask, R8
	SVC
	MOVD R0, ret+32(FP)
	CBNZ R0, done

	MOVD flags+0(FP), R0
	MOVD $0, R1
	MOVD pid+8(FP), R2
	MOVD $0, R3
	MOVD $0, R4
	MOVD steps+16(FP), R9
	MOVD $SYS_clone, R8
	SVC
	CBZ  R0, next
	MOVD R0, ret+32(FP)

	MOVD $SIG_SETMASK, R0
	MOVD mask+24(FP), R1
	MOVD $0, R2
	MOVD $8, R3
	MOVD $SYS_rt_sigprocmask, R8
	SVC

done:
	RET

next:
	MOVD step_trap(R9), R8
	MOVD step_args+0(R9), R0
	MOVD step_args+8(R9), R1
	MOVD step_args+16(R9), R2
	MOVD step_args+24(R9), R3
	SVC
	MOVD R0, step_result(R9)
	ADD  $step__size, R9
	TBZ  $63, R0, next

exit:
	MOVD $127, R0
	MOVD $SYS_exit, R8
	SVC
	B    exit
