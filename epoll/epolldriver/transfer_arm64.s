#include "go_asm.h"
#include "textflag.h"

// func transferAll(trap, flags uintptr, batch []transfer)
TEXT ·transferAll(SB), NOSPLIT, $0-40
	MOVD trap+0(FP), R8
	MOVD flags+8(FP), R3
	MOVD batch_base+16(FP), R9
	MOVD batch_len+24(FP), R10
	MOVD ZR, R4 // no address
	MOVD ZR, R5

next:
	CBZ  R10, done
	MOVD transfer_sys(R9), R0
	MOVD transfer_bytes(R9), R1
	MOVD (transfer_bytes+8)(R9), R2
	SVC
	MOVD R0, transfer_result(R9)
	ADD  $transfer__size, R9
	SUB  $1, R10
	B    next

done:
	RET
