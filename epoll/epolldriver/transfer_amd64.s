#include "go_asm.h"
#include "textflag.h"

// func transferAll(trap, flags uintptr, batch []transfer)
TEXT ·transferAll(SB), NOSPLIT, $0-40
	MOVQ flags+8(FP), R10
	MOVQ batch_base+16(FP), BX
	MOVQ batch_len+24(FP), R12
	XORL R8, R8 // no address
	XORL R9, R9

next:
	DECQ R12
	JMI  done
	MOVQ transfer_sys(BX), DI
	MOVQ transfer_bytes(BX), SI
	MOVQ (transfer_bytes+8)(BX), DX
	MOVQ trap+0(FP), AX
	SYSCALL
	MOVQ AX, transfer_result(BX)
	ADDQ $transfer__size, BX
	JMP  next

done:
	RET
