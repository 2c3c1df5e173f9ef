// RUN: corelane opt %s -p raise-attention,dead-code | filecheck %s

// softmax(x @ y * 0.5) @ z
// CHECK-LABEL: @scaled(
// CHECK-NOT: coreai.softmax
// CHECK: coreai.invoke @scaled_dot_product_attention_{{.*}}(%arg0, %{{[0-9]+}}, %arg2)
// CHECK-NEXT: coreai.output
coreai.graph @scaled(%x: tensor<1x2x3x4xf32>, %y: tensor<1x2x4x5xf32>, %z: tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32> {
  %0 = coreai.decomposable.broadcasting_batch_matmul %x, %y : (tensor<1x2x3x4xf32>, tensor<1x2x4x5xf32>) -> tensor<1x2x3x5xf32>
  %1 = coreai.constant dense<5.000000e-01> : tensor<f32>
  %2 = coreai.decomposable.broadcasting_mul %0, %1 : (tensor<1x2x3x5xf32>, tensor<f32>) -> tensor<1x2x3x5xf32>
  %3 = coreai.constant dense<3> : tensor<si32>
  %4 = coreai.softmax %2, %3 : (tensor<1x2x3x5xf32>, tensor<si32>) -> tensor<1x2x3x5xf32>
  %5 = coreai.decomposable.broadcasting_batch_matmul %4, %z : (tensor<1x2x3x5xf32>, tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32>
  coreai.output %5 : tensor<1x2x3x4xf32>
}

// The mask may hide a whole row, which must still give NaN.
// CHECK-LABEL: @masked(
// CHECK-NOT: coreai.softmax
// CHECK: coreai.invoke @scaled_dot_product_attention_{{.*}}, %arg2, %arg3)
// CHECK: broadcasting_where
coreai.graph @masked(%x: tensor<1x2x3x4xf32>, %y: tensor<1x2x4x5xf32>, %z: tensor<1x2x5x4xf32>, %u: tensor<3x5xf32>) -> tensor<1x2x3x4xf32> {
  %0 = coreai.decomposable.broadcasting_batch_matmul %x, %y : (tensor<1x2x3x4xf32>, tensor<1x2x4x5xf32>) -> tensor<1x2x3x5xf32>
  %1 = coreai.decomposable.broadcasting_add %0, %u : (tensor<1x2x3x5xf32>, tensor<3x5xf32>) -> tensor<1x2x3x5xf32>
  %2 = coreai.constant dense<3> : tensor<si32>
  %3 = coreai.softmax %1, %2 : (tensor<1x2x3x5xf32>, tensor<si32>) -> tensor<1x2x3x5xf32>
  %4 = coreai.decomposable.broadcasting_batch_matmul %3, %z : (tensor<1x2x3x5xf32>, tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32>
  coreai.output %4 : tensor<1x2x3x4xf32>
}

// CHECK-LABEL: @other_axis(
// CHECK-NOT: coreai.invoke
coreai.graph @other_axis(%x: tensor<1x2x3x4xf32>, %y: tensor<1x2x4x5xf32>, %z: tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32> {
  %0 = coreai.decomposable.broadcasting_batch_matmul %x, %y : (tensor<1x2x3x4xf32>, tensor<1x2x4x5xf32>) -> tensor<1x2x3x5xf32>
  %1 = coreai.constant dense<2> : tensor<si32>
  %2 = coreai.softmax %0, %1 : (tensor<1x2x3x5xf32>, tensor<si32>) -> tensor<1x2x3x5xf32>
  %3 = coreai.decomposable.broadcasting_batch_matmul %2, %z : (tensor<1x2x3x5xf32>, tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32>
  coreai.output %3 : tensor<1x2x3x4xf32>
}

// CHECK-LABEL: @weights_used_elsewhere(
// CHECK-NOT: coreai.invoke
coreai.graph @weights_used_elsewhere(%x: tensor<1x2x3x4xf32>, %y: tensor<1x2x4x5xf32>, %z: tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32> {
  %0 = coreai.decomposable.broadcasting_batch_matmul %x, %y : (tensor<1x2x3x4xf32>, tensor<1x2x4x5xf32>) -> tensor<1x2x3x5xf32>
  %1 = coreai.constant dense<3> : tensor<si32>
  %2 = coreai.softmax %0, %1 : (tensor<1x2x3x5xf32>, tensor<si32>) -> tensor<1x2x3x5xf32>
  %3 = coreai.decomposable.broadcasting_batch_matmul %2, %z : (tensor<1x2x3x5xf32>, tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32>
  %4 = coreai.constant dense<3> : tensor<1xsi32>
  %5 = coreai.reduce_sum %2, %4 : (tensor<1x2x3x5xf32>, tensor<1xsi32>) -> tensor<1x2x3x1xf32>
  %6 = coreai.decomposable.broadcasting_add %3, %5 : (tensor<1x2x3x4xf32>, tensor<1x2x3x1xf32>) -> tensor<1x2x3x4xf32>
  coreai.output %6 : tensor<1x2x3x4xf32>
}

// In fp16, each query must be shown to see a key. Here it sees its own.
// CHECK-LABEL: @causal(
// CHECK-NOT: coreai.softmax
// CHECK: coreai.invoke @scaled_dot_product_attention
coreai.graph @causal(%arg0: tensor<2x?x4xf16>) -> (tensor<2x?x4xf16>) {
  %0 = coreai.get_shape %arg0 : tensor<2x?x4xf16> -> tensor<3xui32>
  %1 = coreai.cast %0 : tensor<3xui32> to tensor<3xsi32>
  %2 = coreai.constant dense<1> : tensor<1xsi32>
  %3 = coreai.constant dense<2> : tensor<1xsi32>
  %4 = coreai.slice %1, %2, %3, %2 : (tensor<3xsi32>, tensor<1xsi32>, tensor<1xsi32>, tensor<1xsi32>) -> tensor<1xsi32>
  %5 = coreai.constant dense<0> : tensor<1xsi32>
  %6 = coreai.shrink_dims %4, %5 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %7 = coreai.constant dense<0> : tensor<si32>
  %8 = coreai.constant dense<1> : tensor<si32>
  %9 = coreai.range %7, %6, %8 : (tensor<si32>, tensor<si32>, tensor<si32>) -> tensor<?xsi32>
  %10 = coreai.decomposable.broadcasting_add %9, %7 : (tensor<?xsi32>, tensor<si32>) -> tensor<?xsi32>
  %11 = coreai.expand_dims %10, %5 : (tensor<?xsi32>, tensor<1xsi32>) to tensor<1x?xsi32>
  %12 = coreai.expand_dims %9, %2 : (tensor<?xsi32>, tensor<1xsi32>) to tensor<?x1xsi32>
  %13 = coreai.decomposable.broadcasting_greater %11, %12 : (tensor<1x?xsi32>, tensor<?x1xsi32>) -> tensor<?x?xi1>
  %14 = coreai.constant dense<[0, 2, 1]> : tensor<3xui32>
  %15 = coreai.transpose %arg0, %14 : (tensor<2x?x4xf16>, tensor<3xui32>) -> tensor<2x4x?xf16>
  %16 = coreai.decomposable.broadcasting_batch_matmul %arg0, %15 : (tensor<2x?x4xf16>, tensor<2x4x?xf16>) -> tensor<2x?x?xf16>
  %17 = coreai.cast %13 : tensor<?x?xi1> to tensor<?x?xf16>
  %18 = coreai.constant dense<-1.000000e+04> : tensor<f16>
  %19 = coreai.decomposable.broadcasting_mul %17, %18 : (tensor<?x?xf16>, tensor<f16>) -> tensor<?x?xf16>
  %20 = coreai.decomposable.broadcasting_add %16, %19 : (tensor<2x?x?xf16>, tensor<?x?xf16>) -> tensor<2x?x?xf16>
  %21 = coreai.constant dense<2> : tensor<si32>
  %22 = coreai.softmax %20, %21 : (tensor<2x?x?xf16>, tensor<si32>) -> tensor<2x?x?xf16>
  %23 = coreai.decomposable.broadcasting_batch_matmul %22, %arg0 : (tensor<2x?x?xf16>, tensor<2x?x4xf16>) -> tensor<2x?x4xf16>
  coreai.output %23 : tensor<2x?x4xf16>
}

// CHECK-LABEL: @first_query_sees_nothing(
// CHECK-NOT: coreai.invoke
coreai.graph @first_query_sees_nothing(%arg0: tensor<2x?x4xf16>) -> (tensor<2x?x4xf16>) {
  %0 = coreai.get_shape %arg0 : tensor<2x?x4xf16> -> tensor<3xui32>
  %1 = coreai.cast %0 : tensor<3xui32> to tensor<3xsi32>
  %2 = coreai.constant dense<1> : tensor<1xsi32>
  %3 = coreai.constant dense<2> : tensor<1xsi32>
  %4 = coreai.slice %1, %2, %3, %2 : (tensor<3xsi32>, tensor<1xsi32>, tensor<1xsi32>, tensor<1xsi32>) -> tensor<1xsi32>
  %5 = coreai.constant dense<0> : tensor<1xsi32>
  %6 = coreai.shrink_dims %4, %5 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %7 = coreai.constant dense<0> : tensor<si32>
  %8 = coreai.constant dense<1> : tensor<si32>
  %9 = coreai.range %7, %6, %8 : (tensor<si32>, tensor<si32>, tensor<si32>) -> tensor<?xsi32>
  %10 = coreai.decomposable.broadcasting_add %9, %8 : (tensor<?xsi32>, tensor<si32>) -> tensor<?xsi32>
  %11 = coreai.expand_dims %10, %5 : (tensor<?xsi32>, tensor<1xsi32>) to tensor<1x?xsi32>
  %12 = coreai.expand_dims %9, %2 : (tensor<?xsi32>, tensor<1xsi32>) to tensor<?x1xsi32>
  %13 = coreai.decomposable.broadcasting_greater %11, %12 : (tensor<1x?xsi32>, tensor<?x1xsi32>) -> tensor<?x?xi1>
  %14 = coreai.constant dense<[0, 2, 1]> : tensor<3xui32>
  %15 = coreai.transpose %arg0, %14 : (tensor<2x?x4xf16>, tensor<3xui32>) -> tensor<2x4x?xf16>
  %16 = coreai.decomposable.broadcasting_batch_matmul %arg0, %15 : (tensor<2x?x4xf16>, tensor<2x4x?xf16>) -> tensor<2x?x?xf16>
  %17 = coreai.cast %13 : tensor<?x?xi1> to tensor<?x?xf16>
  %18 = coreai.constant dense<-1.000000e+04> : tensor<f16>
  %19 = coreai.decomposable.broadcasting_mul %17, %18 : (tensor<?x?xf16>, tensor<f16>) -> tensor<?x?xf16>
  %20 = coreai.decomposable.broadcasting_add %16, %19 : (tensor<2x?x?xf16>, tensor<?x?xf16>) -> tensor<2x?x?xf16>
  %21 = coreai.constant dense<2> : tensor<si32>
  %22 = coreai.softmax %20, %21 : (tensor<2x?x?xf16>, tensor<si32>) -> tensor<2x?x?xf16>
  %23 = coreai.decomposable.broadcasting_batch_matmul %22, %arg0 : (tensor<2x?x?xf16>, tensor<2x?x4xf16>) -> tensor<2x?x4xf16>
  coreai.output %23 : tensor<2x?x4xf16>
}

// CHECK-LABEL: @sinks(
// CHECK-NOT: coreai.softmax
// CHECK: coreai.invoke @scaled_dot_product_attention
coreai.graph @sinks(%arg0: tensor<1x2x3x4xf32>, %arg1: tensor<1x2x4x5xf32>, %arg2: tensor<1x2x5x4xf32>, %arg3: tensor<1x2x1x1xf32>) -> (tensor<1x2x3x4xf32>) {
  %0 = coreai.decomposable.broadcasting_batch_matmul %arg0, %arg1 : (tensor<1x2x3x4xf32>, tensor<1x2x4x5xf32>) -> tensor<1x2x3x5xf32>
  %1 = coreai.constant dense<[1, 2, 3, 1]> : tensor<4xui32>
  %2 = coreai.broadcast_to %arg3, %1 : (tensor<1x2x1x1xf32>, tensor<4xui32>) -> tensor<1x2x3x1xf32>
  %3 = coreai.constant dense<3> : tensor<si32>
  %4 = coreai.concat %3, %0, %2 : (tensor<si32>, tensor<1x2x3x5xf32>, tensor<1x2x3x1xf32>) -> tensor<1x2x3x6xf32>
  %5 = coreai.softmax %4, %3 : (tensor<1x2x3x6xf32>, tensor<si32>) -> tensor<1x2x3x6xf32>
  %6 = coreai.constant dense<0> : tensor<4xsi32>
  %7 = coreai.constant dense<[1, 2, 3, 5]> : tensor<4xsi32>
  %8 = coreai.constant dense<1> : tensor<4xsi32>
  %9 = coreai.slice %5, %6, %7, %8 : (tensor<1x2x3x6xf32>, tensor<4xsi32>, tensor<4xsi32>, tensor<4xsi32>) -> tensor<1x2x3x5xf32>
  %10 = coreai.decomposable.broadcasting_batch_matmul %9, %arg2 : (tensor<1x2x3x5xf32>, tensor<1x2x5x4xf32>) -> tensor<1x2x3x4xf32>
  coreai.output %10 : tensor<1x2x3x4xf32>
}

// softmax((x * 0.5) @ y) @ z
// CHECK-LABEL: @scaled_query(
// CHECK-NOT: broadcasting_mul
// CHECK: coreai.invoke @scaled_dot_product_attention_{{.*}}(%arg0, %{{[0-9]+}}, %arg2)
coreai.graph @scaled_query(%x: tensor<1x2x3x4xf16>, %y: tensor<1x2x4x5xf16>, %z: tensor<1x2x5x4xf16>) -> tensor<1x2x3x4xf16> {
  %0 = coreai.constant dense<5.000000e-01> : tensor<f16>
  %1 = coreai.decomposable.broadcasting_mul %x, %0 : (tensor<1x2x3x4xf16>, tensor<f16>) -> tensor<1x2x3x4xf16>
  %2 = coreai.decomposable.broadcasting_batch_matmul %1, %y : (tensor<1x2x3x4xf16>, tensor<1x2x4x5xf16>) -> tensor<1x2x3x5xf16>
  %3 = coreai.constant dense<3> : tensor<si32>
  %4 = coreai.softmax %2, %3 : (tensor<1x2x3x5xf16>, tensor<si32>) -> tensor<1x2x3x5xf16>
  %5 = coreai.decomposable.broadcasting_batch_matmul %4, %z : (tensor<1x2x3x5xf16>, tensor<1x2x5x4xf16>) -> tensor<1x2x3x4xf16>
  coreai.output %5 : tensor<1x2x3x4xf16>
}
