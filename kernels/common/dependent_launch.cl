/* Programmatic dependent launch. On a CUDA stream, a kernel that opts in may start while the one before it
 * still runs. Until a work-item has awaited that one, it may read only the operator's constants and a
 * quantized tensor's packed copy, and write only local memory. At least one work-item must wait.
 *
 * Compile time: IS_DEPENDENT_LAUNCH, from clg_allow_dependent_launch(). */

#ifdef IS_DEPENDENT_LAUNCH
/* NVIDIA's compilers would move a load of what they take to be constant ahead of the wait. */
#define restrict
#define LOAD_READ_ONLY "ld.global"

INLINE void await_previous_grid(void) { __asm__ volatile("griddepcontrol.wait;" ::: "memory"); }
/* Only after the wait. */
INLINE void admit_next_kernel(void) { __asm__ volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

/* This also lets the next kernel start, once any work-item of each group has come here. No more than two
 * therefore overlap. */
INLINE void await_previous_kernel(void)
{
    await_previous_grid();
    admit_next_kernel();
}
#else
#define LOAD_READ_ONLY "ld.global.nc"

INLINE void await_previous_grid(void) {}
INLINE void admit_next_kernel(void) {}
INLINE void await_previous_kernel(void) {}
#endif
