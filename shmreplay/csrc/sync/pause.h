/* Keeping writers out for longer than the lock may be held. */
#pragma once

#include "sync/lock.h"

/* As `lock`, once no pause is in force. */
Status lock_for_writing(Call *call);

Status pause_writers(Call *call);
bool resume_writers(Buffer *b);  /* false unless this thread paused them */
Status pause_status(Call *call); /* needs the lock */
