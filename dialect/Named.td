// The named ops. A record with a `spec` is all that an op needs; NamedBase.td says what a spec may hold.

include "NamedBase.td"

// Element by element.

def TExpr_AddOp : TExpr_NamedOp<"add"> {
  let summary = "a sum, element by element";
  let spec = "C(...) = A(...) + B(...)";
}

def TExpr_SubOp : TExpr_NamedOp<"sub"> {
  let summary = "a difference, element by element";
  let spec = "C(...) = A(...) - B(...)";
}

def TExpr_MulOp : TExpr_NamedOp<"mul"> {
  let summary = "a product, element by element";
  let spec = "C(...) = A(...) * B(...)";
}

def TExpr_DivOp : TExpr_NamedOp<"div"> {
  let summary = "a quotient, element by element";
  let spec = "C(...) = A(...) / B(...)";
}

def TExpr_MaxOp : TExpr_NamedOp<"max"> {
  let summary = "the greater of two tensors, element by element";
  let spec = "C(...) = max(A(...), B(...))";
}

def TExpr_MinOp : TExpr_NamedOp<"min"> {
  let summary = "the lesser of two tensors, element by element";
  let spec = "C(...) = min(A(...), B(...))";
}

def TExpr_ScaleOp : TExpr_NamedOp<"scale"> {
  let summary = "a tensor times a scalar";
  let spec = "B(...) = A(...) * factor";
}

def TExpr_FillOp : TExpr_NamedOp<"fill"> {
  let summary = "one value in every element";
  let spec = "A(...) = value";
}

def TExpr_CopyOp : TExpr_NamedOp<"copy"> {
  let summary = "a copy, converted to the output's type";
  let spec = "B(...) = A(...)";
}

def TExpr_TransposeOp : TExpr_NamedOp<"transpose"> {
  let summary = "a tensor with its last two dimensions swapped";
  let spec = "B(..., j, i) = A(..., i, j)";
}

// Products.

def TExpr_DotOp : TExpr_NamedOp<"dot"> {
  let summary = "the inner product of two vectors";
  let spec = "C() +=! A(k) * B(k)";
}

def TExpr_OuterOp : TExpr_NamedOp<"outer"> {
  let summary = "the outer product of two vectors";
  let spec = "C(i, j) = A(i) * B(j)";
}

def TExpr_MatvecOp : TExpr_NamedOp<"matvec"> {
  let summary = "a matrix times a vector";
  let spec = "C(i) +=! A(i, k) * B(k)";
}

def TExpr_VecmatOp : TExpr_NamedOp<"vecmat"> {
  let summary = "a vector times a matrix";
  let spec = "C(j) +=! A(k) * B(k, j)";
}

def TExpr_MatmulOp : TExpr_NamedOp<"matmul"> {
  let summary = "a product of matrices";
  let spec = "C(i, j) +=! A(i, k) * B(k, j)";
}

def TExpr_MatmulTnOp : TExpr_NamedOp<"matmul_tn"> {
  let summary = "a product of matrices, the first transposed";
  let spec = "C(i, j) +=! A(k, i) * B(k, j)";
}

def TExpr_MatmulNtOp : TExpr_NamedOp<"matmul_nt"> {
  let summary = "a product of matrices, the second transposed";
  let spec = "C(i, j) +=! A(i, k) * B(j, k)";
}

def TExpr_MatmulTtOp : TExpr_NamedOp<"matmul_tt"> {
  let summary = "a product of matrices, both transposed";
  let spec = "C(i, j) +=! A(k, i) * B(j, k)";
}

def TExpr_BatchMatmulOp : TExpr_NamedOp<"batch_matmul"> {
  let summary = "products of matrices";
  let spec = "C(b, i, j) +=! A(b, i, k) * B(b, k, j)";
}

def TExpr_BatchMatmulTnOp : TExpr_NamedOp<"batch_matmul_tn"> {
  let summary = "products of matrices, the first transposed";
  let spec = "C(b, i, j) +=! A(b, k, i) * B(b, k, j)";
}

def TExpr_BatchMatmulNtOp : TExpr_NamedOp<"batch_matmul_nt"> {
  let summary = "products of matrices, the second transposed";
  let spec = "C(b, i, j) +=! A(b, i, k) * B(b, j, k)";
}

def TExpr_BatchMatmulTtOp : TExpr_NamedOp<"batch_matmul_tt"> {
  let summary = "products of matrices, both transposed";
  let spec = "C(b, i, j) +=! A(b, k, i) * B(b, j, k)";
}

// Convolutions. As in neural networks, the weights are not reversed.

def TExpr_Conv1dOp : TExpr_NamedOp<"conv1d"> {
  let summary = "a convolution of a vector";
  let spec = "O(x) +=! I(x + r) * W(r)";
}

def TExpr_Conv2dOp : TExpr_NamedOp<"conv2d"> {
  let summary = "a convolution of a matrix";
  let spec = "O(y, x) +=! I(y + r, x + s) * W(r, s)";
}

def TExpr_Conv1dNwcOp : TExpr_NamedOp<"conv1d_nwc"> {
  let summary = "a convolution of sequences, channels last";
  let spec = "O(n, x, f) +=! I(n, x + r, c) * W(r, c, f)";
}

def TExpr_Conv2dNhwcOp : TExpr_NamedOp<"conv2d_nhwc"> {
  let summary = "a convolution of images, channels last";
  let spec = "O(n, y, x, f) +=! I(n, y + r, x + s, c) * W(r, s, c, f)";
}

def TExpr_Conv2dNchwOp : TExpr_NamedOp<"conv2d_nchw"> {
  let summary = "a convolution of images, channels first";
  let spec = "O(n, f, y, x) +=! I(n, c, y + r, x + s) * W(f, c, r, s)";
}

def TExpr_DepthwiseConv1dNwcOp : TExpr_NamedOp<"depthwise_conv1d_nwc"> {
  let summary = "a convolution of each channel of sequences";
  let spec = "O(n, x, c) +=! I(n, x + r, c) * W(r, c)";
}

def TExpr_DepthwiseConv2dNhwcOp : TExpr_NamedOp<"depthwise_conv2d_nhwc"> {
  let summary = "a convolution of each channel of images";
  let spec = "O(n, y, x, c) +=! I(n, y + r, x + s, c) * W(r, s, c)";
}

// Pooling.

def TExpr_MaxPool2dOp : TExpr_NamedOp<"max_pool2d"> {
  let summary = "the greatest of each 2x2 window of the last two dimensions";
  let spec = "O(..., y, x) max=! I(..., 2 * y + r, 2 * x + s) where r in 0:2, s in 0:2";
}

def TExpr_AvgPool2dOp : TExpr_NamedOp<"avg_pool2d"> {
  let summary = "the mean of each 2x2 window of the last two dimensions";
  let spec = "O(..., y, x) +=! I(..., 2 * y + r, 2 * x + s) * 0.25 where r in 0:2, s in 0:2";
}

def TExpr_MaxPool2dNhwcOp : TExpr_NamedOp<"max_pool2d_nhwc"> {
  let summary = "the greatest of each 2x2 window of images, channels last";
  let spec = "O(n, y, x, c) max=! I(n, 2 * y + r, 2 * x + s, c) where r in 0:2, s in 0:2";
}

def TExpr_AvgPool2dNhwcOp : TExpr_NamedOp<"avg_pool2d_nhwc"> {
  let summary = "the mean of each 2x2 window of images, channels last";
  let spec = "O(n, y, x, c) +=! I(n, 2 * y + r, 2 * x + s, c) * 0.25 where r in 0:2, s in 0:2";
}

// Reductions.

def TExpr_ReduceSumOp : TExpr_NamedOp<"reduce_sum"> {
  let summary = "sums along the last dimension";
  let spec = "B(...) +=! A(..., k)";
}

def TExpr_ReduceMaxOp : TExpr_NamedOp<"reduce_max"> {
  let summary = "maxima along the last dimension";
  let spec = "B(...) max=! A(..., k)";
}

def TExpr_SumAllOp : TExpr_NamedOp<"sum_all"> {
  let summary = "the sum of every element";
  let spec = "B() +=! A(...)";
}

def TExpr_MaxAllOp : TExpr_NamedOp<"max_all"> {
  let summary = "the greatest element";
  let spec = "B() max=! A(...)";
}
