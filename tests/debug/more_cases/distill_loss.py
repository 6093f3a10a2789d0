import torch
import triton
import triton.language as tl

SIZES = {"rows": 12, "classes": 50}
TEMPERATURE = 2.0


@triton.jit
def log_softmax(logits):
    shifted = logits - tl.max(logits, 0)
    return shifted - tl.log(tl.sum(tl.exp(shifted), 0))


@triton.jit
def distill_loss(
    student_ptr, teacher_ptr, loss_ptr, student_stride, teacher_stride, rows, classes, temperature, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    valid = cols < classes
    student = tl.load(student_ptr + row * student_stride + cols, mask=valid, other=-1e30)
    teacher = tl.load(teacher_ptr + row * teacher_stride + cols, mask=valid, other=-1e30)
    log_q = log_softmax(student / temperature)
    log_p = log_softmax(teacher / temperature)
    terms = tl.where(valid, tl.exp(log_p) * (log_p - log_q), 0.0)
    share = tl.sum(terms, 0) * temperature * temperature / rows
    tl.atomic_add(loss_ptr, share)


def make_inputs(rows, classes):
    return torch.randn(rows, classes) * 2, torch.randn(rows, classes) * 3


def run(student, teacher):
    student, teacher = (t if t.stride(1) == 1 else t.contiguous() for t in (student, teacher))
    rows, classes = student.shape
    assert classes <= 32768
    loss = torch.zeros(1, dtype=torch.float32, device=student.device)
    block = triton.next_power_of_2(classes)
    distill_loss[(rows,)](
        student, teacher, loss, student.stride(0), teacher.stride(0), rows, classes, TEMPERATURE, BLOCK=block
    )
    return loss


def reference(student, teacher):
    log_q = (student / TEMPERATURE).log_softmax(-1)
    log_p = (teacher / TEMPERATURE).log_softmax(-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1).mean().reshape(1) * TEMPERATURE**2
